"""Who wins one workload. It takes evidence against every rival."""

from collections.abc import Sequence
from typing import NamedTuple

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison, compare
from collate.analysis.join import Cell

TIERS_DIFFER = "math tiers differ"
Entrant = tuple[Column, Cell, Comparison]


class Outcome(NamedTuple):
    winner: Column | None = None
    reason: str | None = None  # why there is none
    close: tuple[Column, ...] = ()  # then the quickest, and those that it does not surely beat


def contest(entrants: Sequence[Entrant], margin: float) -> Outcome:
    timed = [own for own in entrants if own[1].median_ns]
    if len(timed) < 2:
        return Outcome(reason="no contest")
    cells = [cell for _, cell, _ in timed]
    if len({cell._digest for cell in cells} - {None}) > 1:
        return Outcome(reason="definitions differ")
    for trait, reason in (("math", TIERS_DIFFER), ("timer", "timers differ")):
        if len({getattr(cell, trait) for cell in cells}) > 1:
            return Outcome(reason=reason)
    timed.sort(key=lambda own: own[2].ratio or own[1].median_ns or 0)
    sound = [own for own in timed if own[1]._may_win]
    # One that crashed is a rival only where there is no other.
    field = sound if len(sound) > 1 else timed
    best = field[0]
    verdicts = _duels(best, field, margin)
    # Medians may rank two contenders the other way from their paired turns, which know better.
    if better := next((own for own in field if verdicts.get(own[0]) == "slower"), None):
        best, verdicts = better, _duels(better, field, margin)
    if not best[1]._may_win:
        return Outcome(reason="crashed")
    close = [column for column, verdict in verdicts.items() if verdict != "faster"]
    if not close:
        return Outcome(best[0])
    is_tie = all(verdicts[column] == "same" for column in close)
    return Outcome(reason="tie" if is_tie else "unclear", close=(best[0], *close))


def _duels(one: Entrant, field: Sequence[Entrant], margin: float) -> dict[Column, str | None]:
    return {own[0]: compare(one[:2], own[:2], margin).verdict for own in field if own is not one}
