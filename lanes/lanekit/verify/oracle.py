"""Judge every element of one output against float64."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from lanekit.kinds.checks import Case
from lanekit.kinds.workload import Workload
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import precision_of

_NEXT_TO_NOTHING = 2.0**-200  # a limit that can be divided by


@dataclass(frozen=True)
class Verdict:
    failure: str | None  # where and by how much; None is a pass
    accuracy: dict[str, Any]  # the row's error fields, if they were asked for


@dataclass
class _Errors:
    """Running error statistics. Co-moments merge block by block, so nothing cancels."""

    count: int = 0
    nans: int = 0
    largest: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    means: Array = field(default_factory=lambda: np.zeros(2))
    moments: Array = field(default_factory=lambda: np.zeros((2, 2)))

    def add(self, got: Array, expected: Array, error: Array) -> None:
        pair = np.stack([got, expected])
        means = pair.mean(1)
        pair -= means[:, None]
        shift, share = means - self.means, got.size / (self.count + got.size)
        self.moments += np.einsum("ik,jk->ij", pair, pair)
        self.moments += np.outer(shift, shift) * self.count * share
        self.means += shift * share
        self.count += got.size
        self.nans += int(np.count_nonzero(np.isnan(got)))
        self.largest = float(np.maximum(self.largest, error.max()))
        self.total += float(error.sum())
        self.squares += float(np.einsum("i,i->", error, error))

    def fields(self) -> dict[str, object]:
        energy = self.moments[1, 1] + self.count * self.means[1] ** 2
        spread = np.sqrt(self.moments[0, 0] * self.moments[1, 1])
        figures = {
            "pearson": np.clip(self.moments[0, 1] / spread, -1, 1),
            "max_abs_error": self.largest,
            "mean_abs_error": self.total / self.count,
            "rms_error": math.sqrt(self.squares / self.count),
            "rel_l2_error": np.sqrt(self.squares / energy),
        }
        # JSON has no NaN; a figure that is undefined is null.
        finite = {name: float(x) if math.isfinite(x) else None for name, x in figures.items()}
        return {**finite, "nan_count": self.nans}


def judge(
    workload: Workload, case: Case, output: Array, tier: str, measure: bool = False
) -> Verdict:
    """Compare `output`, float32 values in the kind's shape, with the reference for `case`."""
    precision = precision_of(workload.dtype, tier)
    oracle = workload.kind.checks
    flat, errors = output.reshape(-1), _Errors()
    start = bad = 0
    worst, worst_text = 0.0, ""
    # A block's neighbours depend on the layout, so allow for the largest value anywhere.
    shared_error = 0.0
    if precision.shared:
        blocks = oracle.reference(case)
        shared_error = 2 * precision.shared * max(float(np.abs(b.expected).max()) for b in blocks)
    with np.errstate(all="ignore"):
        for block in oracle.reference(case):
            expected = block.expected.reshape(-1)
            got = flat[start : start + expected.size]
            error = np.abs(got - expected)
            if workload.kind.bitwise or (case.exact_unit and tier == "f32"):
                # Two last places allow mean · n, and stay under the least change in a term.
                limit = np.minimum(4 * precision.step * np.abs(expected), case.exact_unit / 2)
                limit += _NEXT_TO_NOTHING
            else:  # the last rounding may truncate, which costs a whole last place
                bound = oracle.bound(case, precision, block.expected, *block.terms)
                limit = (2 * precision.step * np.abs(block.expected) + bound).reshape(-1)
                limit += precision.floor + shared_error
            share = error / limit
            at = int(share.argmax())  # the first NaN, if there is one
            used = math.inf if math.isnan(share[at]) else float(share[at])
            if workload.kind.bitwise and np.any(flipped := np.signbit(got) != np.signbit(expected)):
                share[flipped], at, used = math.inf, int(flipped.argmax()), math.inf
            if used > 1:
                bad += expected.size - int(np.count_nonzero(share <= 1))
            if used > worst:
                index = [int(i) for i in np.unravel_index(start + at, workload.output_shape or 1)]
                worst, allowed = (
                    used,
                    f"{limit[at]:.2g}" if limit[at] > _NEXT_TO_NOTHING else "none",
                )
                worst_text = (
                    f"at {index}: got {got[at]:.9g}, expected {expected[at]:.9g}, "
                    f"off by {error[at]:.2g} where {allowed} is allowed"
                )
            if measure:
                errors.add(got, expected, error)
            start += expected.size
        accuracy = errors.fields() if measure else {}
    failure = f"{bad} of {flat.size} elements are wrong, the worst {worst_text}" if bad else None
    return Verdict(failure, accuracy)
