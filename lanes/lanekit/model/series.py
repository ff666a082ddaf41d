"""The samples of one metric, gathered over turns."""

from collections import Counter
from dataclasses import dataclass, field

from lanekit.model.statistics import median_of_samples
from lanekit.model.turn import Turn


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
        return median_of_samples(self.samples_ns)

    @property
    def turn_medians_ns(self) -> list[int]:
        return [median_of_samples(turn.samples_ns) for turn in self.turns]

    @property
    def clocks_mhz(self) -> list[int]:
        return [turn.clock_mhz for turn in self.turns if turn.clock_mhz]

    @property
    def counters(self) -> Counter[str]:
        return sum((Counter(turn.counters) for turn in self.turns), Counter())
