"""Who wins one workload. A winner must be surely faster than every rival.

The HTML page runs this module too, so it keeps to the Python that render/javascript.py takes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from collate.analysis.columns import Column


class NoWinner(str, Enum):
    TIE = "tie"
    UNCLEAR = "unclear"
    NO_CONTEST = "no contest"
    CRASHED = "crashed"
    DEFINITIONS_DIFFER = "definitions differ"
    TIERS_DIFFER = "math tiers differ"
    TIMERS_DIFFER = "timers differ"

    __str__ = str.__str__


@dataclass(frozen=True)
class Entrant:
    """One contender that has a time for the workload."""

    column: Column
    time: float  # to sort by: its ratio to the baseline, or else its median
    may_win: bool
    definition: str | None
    math: str | None
    timer: str | None


@dataclass(frozen=True)
class Outcome:
    winner: Column | None
    no_winner: NoWinner | None
    close: list[Column]  # if tied or unclear: the quickest, then those that it does not surely beat


def contest(entrants: list[Entrant], verdict_of: Callable[[Column, Column], str | None]) -> Outcome:
    """`verdict_of` says whether one column is faster than another, slower, the same or unclear."""
    if len(entrants) < 2:
        return Outcome(None, NoWinner.NO_CONTEST, [])
    if _differ([entrant.definition for entrant in entrants if entrant.definition is not None]):
        return Outcome(None, NoWinner.DEFINITIONS_DIFFER, [])
    if _differ([entrant.math for entrant in entrants]):
        return Outcome(None, NoWinner.TIERS_DIFFER, [])
    if _differ([entrant.timer for entrant in entrants]):
        return Outcome(None, NoWinner.TIMERS_DIFFER, [])
    by_time = sorted(entrants, key=lambda entrant: entrant.time)
    sound = [entrant for entrant in by_time if entrant.may_win]
    # One that crashed is a rival only where there is no other.
    rivals = sound if len(sound) > 1 else by_time
    # Medians may rank two contenders the other way from their paired turns, which are more exact.
    ahead = [
        rival for rival in rivals[1:] if verdict_of(rivals[0].column, rival.column) == "slower"
    ]
    best = ahead[0] if ahead else rivals[0]
    if not best.may_win:
        return Outcome(None, NoWinner.CRASHED, [])
    others = [rival.column for rival in rivals if rival is not best]
    close = [column for column in others if verdict_of(best.column, column) != "faster"]
    if not close:
        return Outcome(best.column, None, [])
    is_tie = all(verdict_of(best.column, column) == "same" for column in close)
    return Outcome(None, NoWinner.TIE if is_tie else NoWinner.UNCLEAR, [best.column, *close])


def _differ(values: list[str | None]) -> bool:
    return any(value != values[0] for value in values)
