"""Rules for when a contender has taken enough samples of a metric."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from lanekit.model.series import Series
from lanekit.model.statistics import median_half_width

_TIGHT = 0.01  # stop when the median's interval is within this share of it
_FEWEST_TURNS_TO_CONVERGE = 8
_FALLEN = 0.03  # keep going if the last turn is this much below the median


class StoppingRule(ABC):
    @abstractmethod
    def reason_to_stop(self, series: Series, alike: Sequence[Series]) -> str | None:
        """The row's `stop`, or None to go on.

        `alike` are the series of all who are still sampling under an equal rule, with `series`.
        """

    def next_count(self, usual: int, series: Series) -> int:
        """How many samples the next turn takes."""
        return usual


@dataclass(frozen=True)
class Count(StoppingRule):
    """Exactly so many samples, spread over enough turns to make pairs."""

    samples: int
    fewest_turns: int = 1

    def reason_to_stop(self, series: Series, alike: Sequence[Series]) -> str | None:
        return "count" if len(series.samples_ns) >= self.samples else None

    def next_count(self, usual: int, series: Series) -> int:
        spread_out = math.ceil(self.samples / self.fewest_turns)
        return min(usual, spread_out, self.samples - len(series.samples_ns))


@dataclass(frozen=True)
class Converged(StoppingRule):
    """Until the median is tight, or another turn would pass the budget."""

    budget_ns: float
    fewest_samples: int

    def reason_to_stop(self, series: Series, alike: Sequence[Series]) -> str | None:
        # Spend at least a quarter of the budget, so that one quiet moment cannot decide the result.
        long_enough = series.spent_ns >= self.budget_ns / 4
        if long_enough and len(series.turns) >= _FEWEST_TURNS_TO_CONVERGE and _is_tight(series):
            return "converged"
        out_of_time = series.spent_ns + series.turns[-1].driver_ns > self.budget_ns
        return "budget" if out_of_time and len(series.samples_ns) >= self.fewest_samples else None


@dataclass(frozen=True)
class SharedBudget(StoppingRule):
    """Contenders with equal budgets pool them, and so take equal numbers of turns."""

    budget_ns: float
    fewest_turns: int

    def reason_to_stop(self, series: Series, alike: Sequence[Series]) -> str | None:
        out_of_time = sum(other.spent_ns for other in alike) >= self.budget_ns * len(alike)
        return "budget" if out_of_time and len(series.turns) >= self.fewest_turns else None


def _is_tight(series: Series) -> bool:
    # Samples within a turn share their noise, so the turns are what counts as independent.
    medians_ns = series.turn_medians_ns
    # After a step down, the median stays tight at the old level until the new one outnumbers it.
    has_fallen = medians_ns[-1] < series.median_ns * (1 - _FALLEN)
    return median_half_width(medians_ns) <= _TIGHT and not has_fallen
