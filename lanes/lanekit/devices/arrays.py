"""The interface to a framework's arrays, as a user's function takes and gives them."""

import contextlib
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar

from lanekit.devices.base import Device
from lanekit.devices.gradients import Differentiated, ForwardPass
from lanekit.devices.products import ProductWatcher
from lanekit.model.dtypes import decode, dtype_called, is_identical, is_index
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np
from lanekit.model.sliced import rows_of
from lanekit.model.undo import Undo

# The key is the module that a user imports. If arguments mix frameworks, the first listed wins.
FRAMEWORKS = {
    "torch": "lanekit.devices.torch.arrays:TorchArrays",
    "jax": "lanekit.devices.jax.arrays:JaxArrays",
    "numpy": "lanekit.devices.numpy.arrays:NumpyArrays",
}
_SHIFT = 16  # elements


class UsersArrays(Device):
    """Holds whatever arrays a function returns, of any framework."""

    def upload(self, host: Array, dtype: str) -> Any:
        raise TypeError("a function makes its own results")

    def refill(self, buffer: Any, host: Array) -> Any:
        framework_of(buffer).fill(buffer, host.copy() if rows_of(host) else host)
        return buffer

    def download(self, buffer: Any) -> Array:
        return framework_of(buffer).download(buffer)

    def snapshot(self, buffer: Any) -> Array:
        """As `download`, but the copy stays on the buffer's device if the judge can work there."""
        if (values := framework_of(buffer).resident(buffer)) is None:
            return self.download(buffer)
        # A kernel's next output may get this memory, and must not find the right answer in place.
        memory = np.empty(_SHIFT + values.size, values.dtype, like=values)
        copy = memory[_SHIFT:].reshape(values.shape)
        copy[...] = values
        return copy

    def address(self, buffer: Any) -> int | None:
        return framework_of(buffer).address(buffer)

    def is_taken_back(self, buffer: Any) -> bool:
        return framework_of(buffer).is_taken_back(buffer)


class ArgumentCopy(UsersArrays):
    """Holds the kit's copy of one argument, laid out as the user's own array is."""

    is_resident = False  # the judge works on the argument's accelerator, so it is read there

    def __init__(self, given: Any) -> None:
        super().__init__()
        self._given, self._framework = given, framework_of(given)

    def upload(self, host: Array, dtype: str) -> Any:
        return self._framework.from_host(host.copy() if rows_of(host) else host, dtype)

    def refill(self, buffer: Any, host: Array) -> Any:
        if self._framework.is_immutable:
            return self.upload(host, dtype_of(self._given) or "")
        return super().refill(buffer, host)

    def holds(self, buffer: Any, stored: Array) -> bool:
        """Whether `buffer` has just these bits."""
        return is_identical(self.download(buffer), stored)

    def for_reference(self, host: Array, dtype: str) -> Any:
        """An array for one run of the reference. It may keep `host`'s memory."""
        return self._framework.for_reference(host, dtype)

    def set_aside(self) -> None:
        """Until the next fill, no call should read the buffer, which need not keep its values."""

    def can_hold(self, holding: Holding) -> bool:
        """Whether that is possible, and differs from what a kernel gets after any fill."""
        is_new = holding is Holding.NEW and not self._framework.is_immutable
        return is_new or holding is Holding.ALIASED

    def stand_in(self, holding: Holding) -> "ArgumentCopy":
        """A holder of the same argument in other memory, given that it `can_hold` it so."""
        return self

    @property
    def place(self) -> tuple["Arrays", Any]:
        """One array can stand for several arguments only if this is the same for them all."""
        return self._framework, self._framework.location(self._given)


class Arrays(ABC):
    """A host array is NumPy's, in the form that `encode` gives.

    A framework needs the abstract methods, and `fill` unless its arrays are immutable. The other
    defaults suit row-major arrays in host memory, whose work is done when a call returns.
    """

    title: ClassVar[str]
    # The Device that times this framework's functions in the caller's process, given locations.
    callers_device: ClassVar[str] = "lanekit.devices.numpy.device:CallersNumpyDevice"
    is_immutable = False
    has_gradients = False
    waits_by_result = False  # it has no queues to wait on, so `wait` must get each result
    numpy_takes_them = False  # NumPy's functions accept its arrays, but then skip their casts
    float64_hint = ""  # added to the error for a result that should have been float64
    least_resident = 1 << 13  # elements; fewer take less time to download than to work on there

    # Recognising arrays

    @abstractmethod
    def holds(self, value: object) -> bool: ...

    def is_plain(self, array: Any) -> bool:
        """Whether a copy with the same values, dtype and strides can stand for it."""
        return True

    def may_defer(self, array: Any) -> bool:
        """Whether it is of a subclass that could put off its work until it is read."""
        return False

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype)

    def narrowed(self, dtype: str) -> str | None:
        """The narrower dtype that this framework substitutes for `dtype` by default, if any."""
        return None

    def strides(self, array: Any) -> tuple[int, ...] | None:
        """In the framework's own unit. None if it is in row-major order."""
        return None

    def steps(self, array: Any) -> tuple[int, ...] | None:
        """Strides in elements. None if it has no memory that the user lays out."""
        return None

    def address(self, array: Any) -> int | None:
        return None

    def is_taken_back(self, array: Any) -> bool:
        """Whether this result's memory has gone to a later call, so that it may not be touched."""
        return False

    def location(self, array: Any) -> Any:
        """The framework's name for the device that it is on."""

    def locations(self, array: Any) -> Iterable[Any]:
        """Each device that has a part of it."""
        return [self.location(array)]

    # Copying and filling them

    @abstractmethod
    def from_host(self, host: Array, dtype: str) -> Any:
        """It may keep `host`'s memory."""

    @abstractmethod
    def to_host(self, array: Any) -> Array:
        """A host array that shares the array's memory, where that is possible."""

    def download(self, array: Any) -> Array:
        """As `to_host`, but always a copy."""
        return np.array(self.to_host(array))

    def resident(self, array: Any) -> Array | None:
        """As `to_host`, but on the array's accelerator. None if the judge cannot work there.

        A framework that gives such values must take them wherever it takes a host array.
        """
        return None

    def free_bytes(self, array: Any) -> int | None:
        """On the array's device. None unless values can be `resident` there."""
        return None

    def copy(self, array: Any) -> Any:
        return array.copy()

    def fill(self, array: Any, host: Array) -> None:
        """Overwrite it. Unless it `is_immutable`, a framework must have its own way to."""
        if not self.is_immutable:
            raise NotImplementedError(f"{self.title} has no way to fill an array")

    def moved(self, array: Any, location: Any) -> Any:
        return array

    def as_real(self, array: Any) -> Any:
        """A result with memory for its elements. A complex one gains a last axis of two."""
        return array

    def argument_copy(self, given: Any) -> ArgumentCopy:
        return ArgumentCopy(given)

    # Waiting for them

    def is_awaited(self, array: Any, device: Device) -> bool:
        """Whether waiting for `device` also waits for this result."""
        return True

    def is_ready(self, array: Any) -> bool | None:
        """None if it cannot be asked."""
        return None

    def wait(self, result: Any) -> Any:
        return result

    # Running a reference on them

    def for_reference(self, host: Array, dtype: str) -> Any:
        """As `from_host`, but float64 stays so, whatever the process has set."""
        return self.from_host(host, dtype)

    def converted(self, array: Any) -> Any:
        """Convert another framework's array, for a reference that is written in this one."""
        return self.for_reference(to_host(array), dtype_of(array) or "")

    def precision(self, wide: bool) -> contextlib.AbstractContextManager[object]:
        """Code runs eagerly, in float64 if `wide`, or else with float32 meaning float32."""
        return contextlib.nullcontext()

    def product_watcher(self) -> ProductWatcher | None:
        """None if, as the process is set up, float32 products cannot round their operands."""
        return None

    def has_float64(self, array: Any) -> bool:
        """Whether its device has. If not, a reference runs on the CPU."""
        return True

    def require_float64(self) -> None:
        """Raise BadReference if this version of the framework cannot be switched to float64."""

    def wants_gradient(self, array: Any) -> bool:
        return False

    def differentiated(self, forward: ForwardPass) -> Differentiated:
        raise TypeError(f"{self.title} has no gradients")

    # Leaving the caller's process as it was

    def begin_session(self, functions: Iterable[Any], backward: bool, undo: Undo) -> None:
        """Make ready to check `functions`."""

    def keep_generators(self, undo: Undo) -> None: ...

    def keep_switches(self, undo: Undo) -> None:
        """Save the switches that `precision` changes, since Ctrl-C could leave them changed."""


_BY_TYPE: dict[type, Arrays] = {}  # every checked call looks its arrays up several times


@cache
def framework_named(name: str) -> Arrays:
    framework: Arrays = resolve_name(FRAMEWORKS[name])()
    return framework


def imported_frameworks() -> list[Arrays]:
    return [framework_named(name) for name in FRAMEWORKS if name in sys.modules]


def framework_of(array: Any) -> Arrays:
    if type(array) not in _BY_TYPE:
        _BY_TYPE[type(array)] = next(f for f in imported_frameworks() if f.holds(array))
    return _BY_TYPE[type(array)]


def is_array(value: object) -> bool:
    return type(value) in _BY_TYPE or any(f.holds(value) for f in imported_frameworks())


def is_operand(value: Any) -> bool:
    """Whether probes can change it. Any other argument is passed as it is."""
    if not is_array(value) or not dtype_of(value) or 0 in value.shape:
        return False
    return framework_of(value).is_plain(value)


def dtype_of(array: Any) -> str | None:
    """None for one that is not in the table of dtypes."""
    return dtype_called(framework_of(array).dtype_name(array))


def to_host(array: Any) -> Array:
    return framework_of(array).to_host(array)


def stored_of(array: Any, may_stay: bool) -> Array:
    """As `to_host`. With `may_stay` it is resident if it can be, unless it holds indices."""
    may_stay = may_stay and not is_index(dtype_of(array) or "f64") and math.prod(array.shape) > 1
    stored = framework_of(array).resident(array) if may_stay else None
    return to_host(array) if stored is None else stored


def values_of(array: Any, may_stay: bool = False) -> Array:
    return decode(stored_of(array, may_stay), dtype_of(array) or "f64")


def copy_of(array: Any) -> Any:
    return framework_of(array).copy(array)


def as_result(leaf: Any) -> Any:
    """One output as a real array. None if it is neither an array nor a number."""
    if isinstance(leaf, np.generic | bool | int | float | complex):
        leaf = np.asarray(leaf)
    return framework_of(leaf).as_real(leaf) if is_array(leaf) else None
