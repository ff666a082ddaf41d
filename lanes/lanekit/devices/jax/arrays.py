"""JAX's arrays."""

import contextlib
from typing import Any

from lanekit.devices.arrays import ArgumentCopy, Arrays, dtype_of
from lanekit.devices.base import Device
from lanekit.devices.gradients import Differentiated, ForwardPass
from lanekit.devices.products import ProductWatcher
from lanekit.model.dtypes import DTYPES, is_stored_as_bits, same_bits
from lanekit.model.errors import BadReference, WrongResult
from lanekit.model.lazy import Array, deferred, np
from lanekit.model.undo import Undo

jax = deferred("jax")
_WITHOUT_X64 = {"i64": "i32", "u64": "u32"}


class JaxArrays(Arrays):
    title = "JAX"
    callers_device = "lanekit.devices.jax.device:CallersJaxDevice"
    is_immutable = has_gradients = waits_by_result = numpy_takes_them = True
    float64_hint = "; JAX has float64 only with jax_enable_x64"

    def holds(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def narrowed(self, dtype: str) -> str | None:
        return _WITHOUT_X64.get(dtype)

    def location(self, array: Any) -> Any:
        return min(array.devices(), key=lambda device: device.id)

    def locations(self, array: Any) -> list[Any]:
        return list(array.devices())

    def from_host(self, host: Array, dtype: str, location: Any = None) -> Any:
        """Copy `host` first, since on a CPU the JAX array might share its memory."""
        values = np.array(host)
        if is_stored_as_bits(dtype):
            values = values.view(getattr(jax.numpy, DTYPES[dtype].full_name))
        return jax.device_put(values, location).block_until_ready()

    def to_host(self, array: Any) -> Array:
        values, dtype = np.array(array, order="C"), dtype_of(array) or ""
        return values.view(DTYPES[dtype].storage) if is_stored_as_bits(dtype) else values

    def download(self, array: Any) -> Array:
        return self.to_host(array)

    def as_real(self, array: Any) -> Any:
        is_complex = jax.numpy.iscomplexobj(array)
        return jax.numpy.stack([array.real, array.imag], -1) if is_complex else array

    def argument_copy(self, given: Any) -> ArgumentCopy:
        return _ArrayCopy(given)

    def is_awaited(self, array: Any, device: Device) -> bool:
        return "jax" in device.requires

    def is_ready(self, array: Any) -> bool | None:
        return bool(array.is_ready())

    def wait(self, result: Any) -> Any:
        return jax.block_until_ready(result)

    def for_reference(self, host: Array, dtype: str, location: Any = None) -> Any:
        if dtype != "f64":
            return self.from_host(host, dtype, location)
        self.require_float64()
        if jax.default_backend() == "tpu":  # which has no float64
            location = jax.devices("cpu")[0]
        with jax.enable_x64(True):
            return self.from_host(host, dtype, location)

    def precision(self, wide: bool) -> contextlib.AbstractContextManager[object]:
        if not _has_float64():
            return contextlib.nullcontext()
        from lanekit.devices.jax.precision import precision

        return precision(wide)

    def product_watcher(self) -> ProductWatcher | None:
        if not _has_float64():
            return None
        from lanekit.devices.jax.products import watcher

        return watcher()

    def require_float64(self) -> None:
        if not _has_float64():
            raise BadReference(
                f"jax {jax.__version__} is too old for a reference; pip install -U jax"
            )

    def differentiated(self, forward: ForwardPass) -> Differentiated:
        from lanekit.devices.jax.gradients import differentiated

        return differentiated(forward)

    def keep_switches(self, undo: Undo) -> None:
        if _has_float64():
            from lanekit.devices.jax.precision import keep_precision

            keep_precision(undo)


def _has_float64() -> bool:
    return hasattr(jax, "enable_x64")


class _ArrayCopy(ArgumentCopy):
    """JAX arrays are immutable, so each fill makes a new one. The given values are cached."""

    _framework: JaxArrays

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self._values, self._shared = self._framework.to_host(given), None
        # Keep an uncommitted array uncommitted, since jit compiles differently for one.
        self._location = given.sharding if given.committed else None
        self._is_weak = given.weak_type

    def upload(self, host: Array, dtype: str) -> Any:
        """Make a new array, since a kernel that donates it would delete the cached one."""
        return self._typed(self._framework.from_host(host, dtype, self._location))

    def refill(self, buffer: Any, host: Array) -> Any:
        if not same_bits(host, self._values):
            return super().refill(buffer, host)
        if self._shared is None:
            self._shared = super().refill(buffer, host)
        return self._shared

    def download(self, buffer: Any) -> Array:
        if buffer.is_deleted():
            raise WrongResult(
                "the kernel donates an argument, so it cannot be called again on it; "
                "pass it without donate_argnums"
            )
        return super().download(buffer)

    def for_reference(self, host: Array, dtype: str) -> Any:
        array = self._framework.for_reference(host, dtype, self._location)
        return array if dtype == "f64" else self._typed(array)

    def _typed(self, array: Any) -> Any:
        """Restore a weak type, with which an array takes the dtype of the other operand."""
        if not self._is_weak:
            return array
        convert = jax.lax.convert_element_type_p.bind
        return convert(array, new_dtype=array.dtype, weak_type=True, sharding=None)
