"""The samples of one metric, gathered over turns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from lanekit.model.turn import Turn


def quantiles(samples: Sequence[int]) -> tuple[int, int, int]:
    """(p10, median, p90), by the indices that the row format prescribes."""
    ordered, n = sorted(samples), len(samples)
    return ordered[n // 10], ordered[n // 2], ordered[9 * n // 10]


def median(samples: Sequence[int]) -> int:
    return sorted(samples)[len(samples) // 2]


def median_half_width(samples: Sequence[int]) -> float:
    """Half the 95% interval of the median, as a share of it, from order statistics."""
    ordered, n = sorted(samples), len(samples)
    low = math.floor(n / 2 - 0.98 * math.sqrt(n))  # 1.96 standard deviations of a fair binomial
    if low < 1:
        return math.inf
    return (ordered[n - low] - ordered[low - 1]) / (2 * max(ordered[n // 2], 1))


@dataclass
class Series:
    turns: list[Turn] = field(default_factory=list)
    samples_ns: list[int] = field(default_factory=list)
    fields: dict[str, object] = field(default_factory=dict)  # for this metric's row
    spent_ns: int = 0  # on the driver's clock

    def add(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.samples_ns += turn.samples_ns
        self.spent_ns += turn.driver_ns

    @property
    def median_ns(self) -> int:
        return median(self.samples_ns)

    @property
    def counters(self) -> Counter[str]:
        return sum((Counter(turn.counters) for turn in self.turns), Counter())
