"""The error figures in a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from lanekit.kinds.kind import block_for, spans
from lanekit.model.lazy import Array, np
from lanekit.model.resident import is_resident

_CHUNK = 8192  # a longer dot product wakes OpenBLAS's threads, which spin beside the kernel


def _dot(a: Array, b: Array) -> float:
    if is_resident(a):
        return float((a * b).sum())
    return float(sum(a[i : i + _CHUNK] @ b[i : i + _CHUNK] for i in range(0, a.size, _CHUNK)))


@dataclass
class Errors:
    """Running error statistics. Co-moments merge block by block, so nothing cancels."""

    count: int = 0
    nans: int = 0
    largest: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    means: Array = field(default_factory=lambda: np.zeros(2))
    moments: Array = field(default_factory=lambda: np.zeros((2, 2)))

    def add(self, got: Array, expected: Array, error: Array) -> None:
        x = got.astype(np.float64)
        means = np.array([x.sum(), expected.sum()]) / got.size
        x -= means[0]
        y = expected - means[1]
        shift, share = means - self.means, got.size / (self.count + got.size)
        mixed = _dot(x, y)
        self.moments += [[_dot(x, x), mixed], [mixed, _dot(y, y)]]
        self.moments += np.outer(shift, shift) * self.count * share
        self.means += shift * share
        self.count += got.size
        self.nans += int(np.count_nonzero(np.isnan(got)))
        self.largest = float(np.maximum(self.largest, error.max()))
        self.total += float(error.sum())
        self.squares += _dot(error, error)

    def add_finite(self, outputs: Sequence[Array], expected: Sequence[Array]) -> None:
        """Add the floating-point elements that are expected to be finite."""
        with np.errstate(all="ignore"):
            for got, y in zip(outputs, expected):
                for span in (
                    spans(got.size, elements=block_for(got)) if got.dtype.kind == "f" else ()
                ):
                    actual, wanted = got.reshape(-1)[span], y.reshape(-1)[span]
                    if (finite := np.isfinite(wanted)).any():
                        actual, wanted = actual[finite], wanted[finite]
                        self.add(actual, wanted, np.abs(actual - wanted))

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
