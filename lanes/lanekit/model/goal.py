"""When a run without a set number of rounds may stop, and its record of having done so."""

import math
from dataclasses import dataclass

from lanekit.model.intervals import Stopping

USUAL_ROUNDS = 6  # for a result that more rounds would not help, and under the default time limit
FEWEST_FOR_PRECISION = 8  # fewer may all meet one of a machine's two speeds
FEWEST_FOR_A_GATE = 4  # fewer have no interval
_LOOKS = 16  # each time that the number of rounds doubles
GATE_TIME_LIMIT_S = 600.0  # by default; a gate that stops undecided fails the job


@dataclass(frozen=True, kw_only=True)
class Goal:
    """A comparison is done once it meets both `precision` and the gate. Both are percentages."""

    precision: float | None = None
    fail_if_slower: float | None = None
    time_limit_s: float | None = None  # None: the default, which never cuts the usual rounds short

    @property
    def limit(self) -> float:
        """The highest ratio that the gate lets pass."""
        return math.inf if self.fail_if_slower is None else 1 + self.fail_if_slower / 100

    @property
    def fewest_rounds(self) -> int:
        return FEWEST_FOR_A_GATE if self.precision is None else FEWEST_FOR_PRECISION

    def next_look(self, rounds: int) -> int:
        """When to ask again. Reading all rows after every round would outlast the rounds."""
        return rounds + 1 + rounds // _LOOKS

    @property
    def stopping(self) -> Stopping:
        return Stopping.WIDTH if self.fail_if_slower is None else Stopping.VERDICT


@dataclass(frozen=True, kw_only=True)
class Stop:
    """Why one box stopped, and what a further round would cost it."""

    reason: str  # goal, or time
    start_s: float  # for the processes
    workload_s: float  # for each workload


@dataclass(frozen=True)
class OpenEnded:
    """Where a stream stands in such a run. A contender's last has a `stop`, and no rows."""

    goal: Goal
    spent_s: float  # of the time limit, before this stream
    stop: Stop | None = None
