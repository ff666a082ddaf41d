"""A user's plain function, run on given values in float64 or in their own dtypes."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lanekit.devices.arrays import (
    as_result,
    dtype_of,
    framework_of,
    imported_frameworks,
    is_array,
    to_host,
    values_of,
)
from lanekit.host.memo import Memo
from lanekit.host.quiet import quietly
from lanekit.model.dtypes import DTYPES, encode, is_coded_float, is_float, round_to
from lanekit.model.errors import BadReference, missing_package, one_line
from lanekit.model.fatal import end_if_fatal
from lanekit.model.lazy import Array, deferred, np
from lanekit.model.nudge import NUDGE, Nudge, nudged, nudging
from lanekit.model.resident import as_array
from lanekit.model.sliced import any_resident, spans_of
from lanekit.model.specs import TensorSpec
from lanekit.model.trees import BadNesting, by_name, leaves

_in_numpy = deferred("lanekit.devices.numpy.precision")  # a kind's digest needs no NumPy
# Converts a host array, which it may keep, and a dtype to the array that the function takes.
Maker = Callable[[Array, str], Any]
# Changes one input's float64 values in place.
Change = Callable[[int, Array], None]


@dataclass(frozen=True)
class Reference:
    """`function` takes a list with an array for each input. If it refuses them: BadReference."""

    function: Callable[[list[Any]], Any]
    inputs: Sequence[TensorSpec]
    makers: Sequence[Maker]
    inplace: Sequence[str] = ()
    emulates_narrow: bool = False  # its NumPy arrays stand for 16-bit ones
    advice: str = ""  # added to the message if the reference fails in float64
    # Inputs of 8 or 4 bits come in their own dtype. These may also come as float64, with a change.
    widened: Collection[int] = ()
    memo: Memo | None = None  # shares the float64 results among a run's workers
    prime: Callable[[], object] = lambda: None  # calls `find_outputs`, unless that has been done

    def find_outputs(self, values: Sequence[Array], wide: bool) -> list[TensorSpec]:
        """The specs of what the reference returns, then of the inputs that it updates.

        Call this first, so that any table which the reference caches is a plain array.
        """
        result, inputs = self._call(values, wide)
        outputs = leaves(result, "out")
        updated = self._updated(values, inputs) if outputs else set(self.inplace)
        if len(updated) < len(self.inplace):
            updated |= self._updated_on_other_values(values)
        outputs |= {t.name: x for t, x in zip(self.inputs, inputs) if t.name in updated}
        if not outputs:
            raise BadReference(
                "the reference returns nothing. Return its result, or declare the argument "
                "that it updates with `inplace`"
            )
        return [_spec_of(name, leaf) for name, leaf in outputs.items()]

    def exact(
        self,
        values: Sequence[Array],
        outputs: Sequence[TensorSpec],
        change: Change | None = None,
        again: bool = False,
        nudge: Nudge | None = None,
    ) -> list[Array]:
        """The outputs in float64. `again` asks for a second run, not the first's cached result.

        With `nudge`, what it quantises is first moved as a kernel's roundings may have.
        """
        inputs = self._inputs(values, True, change)

        def run() -> list[Array]:
            self.prime()
            with _in_numpy.positions_watched(wide=True), nudging(nudge):
                return self._read(self._run(inputs, True), inputs, outputs, values)

        if self.memo and self.memo.is_shared and not any_resident(values):
            return self.memo.recall([again, nudge, *map(to_host, inputs)], run)
        return run()

    def native(self, values: Sequence[Array], outputs: Sequence[TensorSpec]) -> list[Array]:
        self.prime()
        with _in_numpy.positions_watched(wide=all(tensor.dtype == "f64" for tensor in outputs)):
            return self._read(*self._call(values, False), outputs, values)

    def _updated(self, before: Sequence[Array], after: Sequence[Any]) -> set[str]:
        return {
            tensor.name
            for tensor, x, y in zip(self.inputs, before, after)
            if tensor.name in self.inplace
            and not all(
                np.array_equal(x[span], _values(y[span], before), equal_nan=True)
                for span in spans_of(x)
            )
        }

    def _updated_on_other_values(self, values: Sequence[Array]) -> set[str]:
        """Retry on other values, as a cache write or a clip may leave the given ones unchanged."""
        with quietly():
            others = [
                as_array(x[...] * (1000 + index)) if x.dtype.kind == "f" else x
                for index, x in enumerate(values)
            ]
        try:
            return self._updated(others, self._call(others, wide=True)[1])
        except BadReference:
            return set()

    def _call(self, values: Sequence[Array], wide: bool) -> tuple[Any, list[Any]]:
        inputs = self._inputs(values, wide, None)
        return self._run(inputs, wide), inputs

    def _run(self, inputs: list[Any], wide: bool) -> Any:
        try:
            with quietly(), contextlib.ExitStack() as stack:
                for framework in imported_frameworks():
                    stack.enter_context(framework.precision(wide))
                result = self.function(inputs)
            for array in filter(is_array, leaves(result, "out").values()):
                framework_of(array).require_float64()
            return result
        except BadReference:
            raise
        except BadNesting as error:
            raise BadReference(f"the reference's result cannot be judged: {error}") from None
        except Exception as error:
            end_if_fatal(error)
            if missing := missing_package(error):
                raise BadReference(f"the reference cannot run: {missing}") from error
            how = "in float64" if wide else "in the arguments' own dtypes"
            advice = f". {self.advice}" if self.advice and wide else ""
            raise BadReference(
                f"the reference is at fault, not the kernel: {how} it raised "
                f"{one_line(error)}{advice}"
            ) from error

    def _inputs(self, values: Sequence[Array], wide: bool, change: Change | None) -> list[Any]:
        with quietly():
            return [self._input(index, x, wide, change) for index, x in enumerate(values)]

    def _input(self, index: int, values: Array, wide: bool, change: Change | None) -> Any:
        dtype, make = self.inputs[index].dtype, self.makers[index]
        if wide and (is_float(dtype) or (change and is_coded_float(dtype))):
            values = values.astype(np.float64)
            if change:
                change(index, values)
        if wide and (is_float(dtype) or index in self.widened):
            array = make(as_array(values, np.float64), "f64")
        elif self.emulates_narrow and DTYPES[dtype].is_narrow:
            return make(values.copy(), "f32").view(_in_numpy.rounding_to(dtype))
        else:
            array = make(encode(values, dtype).copy(), dtype)
        if wide and not framework_of(array).has_float64(array):  # integers follow the floats
            array = framework_of(array).moved(array, "cpu")
        # Even an array of codes must widen the floats that it is cast to.
        return _in_numpy.Wide.adopt(array) if wide else array

    def _read(
        self, result: Any, inputs: list[Any], outputs: Sequence[TensorSpec], given: Sequence[Array]
    ) -> list[Array]:
        named = dict(zip((tensor.name for tensor in self.inputs), inputs))
        names = [tensor.name for tensor in outputs if tensor.name not in self.inplace]
        returned = by_name(result, names) if names else []
        if returned is None:
            raise BadReference(f"the reference does not return its outputs: {', '.join(names)}")
        named |= zip(names, returned)
        for tensor in outputs:
            if (shape := _spec_of(tensor.name, named[tensor.name]).shape) != tensor.shape:
                raise BadReference(
                    f"the reference gives {tensor.name} the shape {shape}, not {tensor.shape}. "
                    "It must be the same in float64, and for any values"
                )
        return [_on_its_grid(_values(named[y.name], given), y.dtype) for y in outputs]


def _spec_of(name: str, leaf: Any) -> TensorSpec:
    array = as_result(leaf)
    if array is None or (dtype := dtype_of(array)) is None:
        what = type(leaf).__name__ if array is None else f"an array of {array.dtype}"
        raise BadReference(
            f"the reference gives {what} as {name}, which cannot be judged. Return NumPy, torch "
            "or JAX arrays of floats, integers or booleans, in tuples, lists or dicts"
        )
    return TensorSpec(name, tuple(array.shape), dtype, "output")


def _on_its_grid(values: Array, dtype: str) -> Array:
    """A kind's reference may leave the rounding of a quantised output to its declared dtype."""
    if not DTYPES[dtype].codes:
        return values
    codes = round_to(values, dtype)
    return round_to(nudged(values), dtype) if NUDGE.get() and np.any(codes != values) else codes


def _values(leaf: Any, given: Sequence[Array]) -> Array:
    """A result stays on its device if any of the `given` values have."""
    return values_of(as_result(leaf), may_stay=any_resident(given))
