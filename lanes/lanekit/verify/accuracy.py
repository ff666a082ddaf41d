"""The error figures in a row."""

import math
from dataclasses import dataclass, field

from lanekit.model.lazy import Array, np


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
