"""Judge every element of a kernel's outputs against float64."""

import math
from collections.abc import Iterator, Sequence

from lanekit.host.memo import Memo
from lanekit.judge.accuracy import Errors
from lanekit.judge.base import Judgement
from lanekit.judge.systematic import Sample
from lanekit.kinds.checks import Block, Case, Oracle
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec, WorkloadSpec
from lanekit.model.tiers import Precision, precision_of

_TINY_LIMIT = 2.0**-200  # stands for a limit of zero, but can be divided by


class _Output:
    """One output, compared block by block."""

    def __init__(self, tensor: TensorSpec, values: Array, precision: Precision) -> None:
        self.tensor, self._flat = tensor, values.reshape(-1)
        stored = precision_of(tensor.dtype, precision.tier)
        self.last_step = max(precision.step, stored.store)
        self.floor = max(precision.floor, stored.floor)
        self.shared_error = 0.0
        self._start = self._end = self._bad = 0
        self._worst, self._worst_text = 0.0, ""

    def next_values(self, count: int) -> Array:
        self._start, self._end = self._end, self._end + count
        return self._flat[self._start : self._end]

    def compare(self, got: Array, expected: Array, error: Array, limit: Array, signs: bool) -> None:
        share = error / limit
        at = int(share.argmax())  # the first NaN, if there is one
        used = math.inf if math.isnan(share[at]) else float(share[at])
        if signs and np.any(flipped := np.signbit(got) != np.signbit(expected)):
            share[flipped], at, used = math.inf, int(flipped.argmax()), math.inf
        if used > 1:
            self._bad += expected.size - int(np.count_nonzero(share <= 1))
        if used > self._worst:
            index = [int(i) for i in np.unravel_index(self._start + at, self.tensor.shape or 1)]
            allowed = f"{limit[at]:.2g}" if limit[at] > _TINY_LIMIT else "none"
            self._worst = used
            self._worst_text = (
                f"at {index}: got {got[at]:.9g}, expected {expected[at]:.9g}, "
                f"off by {error[at]:.2g} where {allowed} is allowed"
            )

    def failure(self) -> str | None:
        if self._end != self._flat.size:  # elements without a reference value would pass unchecked
            covered = f"{self._end} of the {self._flat.size} elements of {self.tensor.name!r}"
            raise ValueError(f"the reference gives {covered}")
        if not self._bad:
            return None
        return f"{self._bad} of {self._flat.size} elements are wrong, the worst {self._worst_text}"


def _distance(got: Array, expected: Array) -> Array:
    error = got.astype(np.float64)  # in place from here, which is twice as fast
    error -= expected
    return np.abs(error, out=error)


def _reference(oracle: Oracle, spec: WorkloadSpec, case: Case) -> Iterator[Block]:
    return Memo(spec.name, spec.digest).recall_each(case.inputs, lambda: oracle.reference(case))


def judge_outputs(
    oracle: Oracle,
    spec: WorkloadSpec,
    case: Case,
    values: Sequence[Array],
    tier: str,
    measure: bool,
) -> Judgement:
    """Compare `values`, float32 in the outputs' shapes, with the reference for `case`."""
    precision, errors = precision_of(spec.dtype, tier), Errors()
    outputs = [_Output(tensor, got, precision) for tensor, got in zip(spec.outputs, values)]
    if precision.shared:
        # A block's neighbours depend on the layout, so allow for the largest value anywhere.
        for block in _reference(oracle, spec, case):
            output, largest = outputs[block.output], float(np.abs(block.expected).max())
            output.shared_error = max(output.shared_error, 2 * precision.shared * largest)
    with np.errstate(all="ignore"):
        for block in _reference(oracle, spec, case):
            output, expected = outputs[block.output], block.expected.reshape(-1)
            got = output.next_values(expected.size)
            error = _distance(got, expected)
            if measure:
                errors.add(got, expected, error)
            if oracle.bitwise or (case.exact_unit and tier == "f32"):
                # Allow two ulps, for a sum computed as mean · n, but less than any term's change.
                limit = np.minimum(4 * output.last_step * np.abs(expected), case.exact_unit / 2)
                limit += _TINY_LIMIT
            else:  # the last rounding may truncate, which costs a whole last place
                bound = oracle.bound(case, precision, block.expected, *block.terms)
                if np.all(error.reshape(block.expected.shape) < bound):
                    continue  # most blocks pass here, and the terms below only raise the limit
                limit = (2 * output.last_step * np.abs(block.expected) + bound).reshape(-1)
                limit += output.floor + output.shared_error
            output.compare(got, expected, error, limit, signs=oracle.bitwise)
        accuracy = errors.fields() if measure else {}
    faults = [spec.about(y.tensor, fault) for y in outputs if (fault := y.failure())]
    return Judgement("; ".join(faults) or None, accuracy)


def samples_of(
    oracle: Oracle, spec: WorkloadSpec, case: Case, values: Sequence[Array], tier: str
) -> dict[str, Sample]:
    """For each output, a sample of `values` paired with the reference's values."""

    def blocks(output: int) -> Iterator[tuple[Array, Array]]:
        flat, end = values[output].reshape(-1), 0
        for block in _reference(oracle, spec, case):
            if block.output == output:
                start, end = end, end + block.expected.size
                yield flat[start:end], block.expected.reshape(-1)

    return {
        tensor.name: Sample.of(blocks(index), tensor.count, tier)
        for index, tensor in enumerate(spec.outputs)
    }
