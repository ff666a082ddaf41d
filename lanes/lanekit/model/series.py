"""The samples of one metric, gathered over turns."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

from lanekit.model.turn import Turn


@dataclass
class Series:
    turns: list[Turn] = field(default_factory=list)
    samples_ns: list[int] = field(default_factory=list)
    fields: dict[str, object] = field(default_factory=dict)  # for this metric's row
    spent_ns: int = 0  # on the driver's clock
    retaken: list[Turn] = field(default_factory=list)  # they count only towards the mean

    def add(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.samples_ns += turn.samples_ns
        self.spent_ns += turn.driver_ns

    @property
    def median_ns(self) -> int:
        return statistics.median_high(self.samples_ns)

    @property
    def mean_ns(self) -> int:
        """Over every call of every turn, since a rare slow one may fall anywhere."""
        turns, median_ns = [*self.turns, *self.retaken], self.median_ns
        # A turn's first call is slow because caches are cold, so subtract its usual extra time.
        firsts_ns = [turn.lead_in_ns[0] for turn in turns if turn.lead_in_ns]
        cold_ns = max(0, statistics.median_low(firsts_ns or [0]) - median_ns)
        total_ns = calls = 0
        for turn in turns:
            times_ns = [*turn.lead_in_ns, *turn.samples_ns]
            spent_ns, usual_ns = sum(times_ns), len(times_ns) * median_ns
            excused_ns = turn.stalled_ns + (cold_ns if turn.lead_in_ns else 0)
            # Threads' stalls may overlap, so never correct a turn to below the usual time.
            total_ns += max(spent_ns - excused_ns, min(spent_ns, usual_ns))
            calls += len(times_ns)
        return total_ns // calls

    @property
    def turn_medians_ns(self) -> list[int]:
        return [statistics.median_high(turn.samples_ns) for turn in self.turns]

    @property
    def clocks_mhz(self) -> list[int]:
        return [turn.clock_mhz for turn in self.turns if turn.clock_mhz]

    @property
    def counters(self) -> Counter[str]:
        return sum((Counter(turn.counters) for turn in self.turns), Counter())
