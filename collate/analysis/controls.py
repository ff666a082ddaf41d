"""Taking the machine's change of speed out of a diff.

A contender whose code is the same on both sides is the control. Each of the others took paired
turns with it on both sides, so its ratio to the control moves only if it has changed itself.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from collate.analysis.builds import builds_in
from collate.analysis.columns import facets
from collate.analysis.compare import Comparison, compare, shared_pairs
from collate.analysis.join import Cell, Control, Relative
from collate.analysis.totals import COUNTING, FORWARD_PASS
from collate.grouping import grouped
from collate.read.streams import Stream
from lanekit.model.intervals import Runs

# The standard deviation of a paired ratio from one session to the next, which one cannot show.
_BETWEEN_SESSIONS = 0.02
_ENOUGH_SESSIONS = 3  # to measure that deviation
_OF_THE_MACHINE = ("host", "machine", "detail")

Role = Control | Relative
Change = tuple[Cell, Cell]  # one contender's old and new result


def controlled(changes: list[Change]) -> list[Change]:
    """One workload's cells, for each contender, with their roles if there is a control."""
    timed = [i for i, change in enumerate(changes) if _has_a_ratio(change)]
    if len(timed) < 2:
        return changes
    unchanged = [i for i in timed if _is_unchanged(changes[i], "sha256")]
    # A function of `versus.compare` may hold an array whose values vary, such as a workspace.
    unchanged = unchanged or [i for i in timed if _is_unchanged(changes[i], "code")]
    if not unchanged:
        return changes
    control, *should_follow = unchanged
    others = [
        i for i in timed if i != control and not _share_a_script(changes[i], changes[control])
    ]
    relatives = {i: found for i in others if (found := _relative_to(changes[i], changes[control]))}
    if not relatives:
        return changes
    # A control that is not the first contender may be the kernel under test, with a change that
    # is not recorded. Then it is checked against all the others.
    if control != timed[0]:
        should_follow = list(relatives)
    against = [old.ratio / new.ratio for i, (old, new) in relatives.items() if i in should_follow]
    role = Control(max(against, default=1.0))
    roles: dict[int, tuple[Role, Role]] = {**relatives, control: (role, role)}
    cells = list(changes)
    for i, (old, new) in roles.items():
        cells[i] = replace(cells[i][0], _role=old), replace(cells[i][1], _role=new)
    return cells


def _has_a_ratio(change: Change) -> bool:
    """Two sides that took turns with each other need no control."""
    old, new = change
    comparison = compare(new, old)
    return bool(comparison.ratio) and not comparison.paired_rounds


def _is_unchanged(change: Change, digest: str) -> bool:
    """Whether the rows show the same code on both sides. `digest` is a key of `source`."""
    streams = list({record.stream: None for cell in change for record in cell._records})
    if not all(map(_records_its_code, streams)):
        return False
    described = set()
    for stream in streams:
        source = stream.detail("source", dict, {})
        found = facets(stream) | {"script hash": source.get(digest, source.get("sha256"))}
        described.add(frozenset(f for f in found.items() if f[0] not in _OF_THE_MACHINE))
    return len(described) == 1 and len(builds_in(streams, on_any_device=True)) == 1


def _share_a_script(change: Change, other: Change) -> bool:
    """Two settings of one lane slow down together if a file that it reads has changed."""
    ours, theirs = (new._column._first for _, new in (change, other))
    is_lane = not ours.detail("one_process", bool)
    return is_lane and ours.detail("source", dict) == theirs.detail("source", dict)


def _records_its_code(stream: Stream) -> bool:
    """Other producers do not, and the first release left out what a lane imported."""
    return bool(stream.detail("loaded_code", dict) or stream.detail("one_process", bool))


def _relative_to(change: Change, control: Change) -> tuple[Relative, Relative] | None:
    """None unless every session on both sides was in turns with the control."""
    sides = list(zip(change, control))
    for cell, other in sides:
        paired = {cell._spread.rounds[pair][0] for pair in shared_pairs(cell, other)}
        if len(paired) < cell._spread.sessions:
            return None
    found = [compare(*side) for side in sides]
    if any(FORWARD_PASS in comparison.marks for comparison in found):  # so both must count it
        found = [compare(*side, in_total=True) for side in sides]
    if not all(comparison.ratio for comparison in found):
        return None
    old, new = map(_relative, found, change, control)
    return old, new


def _relative(comparison: Comparison, cell: Cell, control: Cell) -> Relative:
    assert comparison._estimate
    by_round = comparison._estimate.by_round
    sessions = (cell._spread.rounds[pair][0] for pair in shared_pairs(cell, control))
    by_session = grouped(zip(sessions, by_round))
    marks = tuple(mark for mark in comparison.marks if mark in COUNTING)
    means = list(map(statistics.fmean, by_session.values()))
    ratio = math.exp(statistics.fmean(means))
    if len(means) >= _ENOUGH_SESSIONS:
        return Relative(ratio, _as_runs(means), 0.0, marks)
    unseen = max(_BETWEEN_SESSIONS**2 / len(means), _as_runs(means).variance)
    return Relative(ratio, _as_runs(by_round), math.sqrt(unseen), marks)


def _as_runs(logs: Sequence[float]) -> Runs:
    return Runs(len(logs), statistics.variance(logs) / len(logs) if len(logs) > 1 else 0.0)
