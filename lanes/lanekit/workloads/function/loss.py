"""How far a contender's result is from the shared reference's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lanekit.model.dtypes import is_quantised
from lanekit.model.lazy import Array, np
from lanekit.model.sliced import spans_of
from lanekit.model.specs import TensorSpec


@dataclass(frozen=True)
class Loss:
    """The shared reference's outputs, and their values in float64."""

    outputs: Sequence[TensorSpec]
    expected: Sequence[Array]

    def of(self, outputs: Sequence[TensorSpec], values: Sequence[Array]) -> float | None:
        """The relative L2 distance over all the outputs together. None where it is undefined."""
        got = {y.name: x for y, x in zip(outputs, values)}
        if len(values) == len(self.expected) == 1:  # however it is nested
            got = {self.outputs[0].name: values[0]}
        if {name: x.shape for name, x in got.items()} != {y.name: y.shape for y in self.outputs}:
            return None
        pairs = [(got[y.name], x) for y, x in zip(self.outputs, self.expected)]
        if len(pairs) > 1 and any(is_quantised(y.dtype) for y in self.outputs):
            return None  # what codes stand for depends on their scales
        floats = [pair for pair in pairs if pair[1].dtype.kind == "f"]  # indices have no distance
        errors, sizes = [], []
        for pair in ((a[at], b[at]) for a, b in floats or pairs for at in spans_of(b, a)):
            actual, expected = (x.astype(np.float64).reshape(-1) for x in pair)
            expected = np.asarray(expected, like=actual)  # the two may be judged in two places
            finite = np.isfinite(expected)
            if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
                return None
            errors.append(_norm(actual[finite] - expected[finite]))
            sizes.append(_norm(expected[finite]))
        error, size = math.hypot(*errors), math.hypot(*sizes)
        loss = error / size if size else math.inf if error else 0.0
        return loss if math.isfinite(loss) else None


def _norm(values: Array) -> float:
    """Scaled, so that no square overflows. BLAS would leave its threads spinning."""
    largest = float(np.abs(values).max(initial=0))
    return largest and largest * math.sqrt(np.square(values / largest).sum())
