"""Stored results, old against new."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from collate.analysis.columns import Column
from collate.analysis.gate import Finding, Reason, fault_in
from collate.analysis.join import MISSING, Cell
from collate.analysis.report import Report, build_report
from collate.analysis.results import Results
from collate.analysis.roofline import ceilings_for
from lanekit.model.errors import UsageError
from lanekit.model.rows import Digests, differences
from lanekit.model.specs import WorkloadSpec

# These differ between any two runs, or follow from the others.
_INCIDENTAL = {
    "schema", "meta", "started", "planned", "stream_id", "pairing", "clock_floor_ns", "ceilings",
    "workload_specs", "timer_floor_ns",
}  # fmt: skip


@dataclass(frozen=True)
class Diff:
    reports: list[Report]  # one for each contender on both sides: old, then new
    changes: list[str]  # in the environment, and in what was measured
    unmatched: list[Finding]  # on contenders that only one side has


def diff(old: Results, new: Results, metric: str | None, margin: float) -> Diff:
    metric = new.report(metric).metric
    pairs = _counterparts(old.columns, new.columns)
    if not pairs:
        names = [", ".join(column.name for column in side.columns) for side in (old, new)]
        raise UsageError(
            f"OLD ({names[0]}) and NEW ({names[1]}) have no contender in common; "
            "give them the same --label, or use `versus collate`"
        )

    def spec_of(name: str) -> WorkloadSpec | None:
        return new._specs.of(name) or old._specs.of(name)

    tables, reports, changes = (old.cells(metric), new.cells(metric)), [], []
    for before, after in pairs:
        table = _side_by_side(
            tables, (old.columns.index(before), new.columns.index(after)), spec_of
        )
        columns = [
            replace(before, label=f"old {before.label}", name=f"old {before.name}"),
            replace(after, label=f"new {after.label}", name=f"new {after.name}"),
        ]
        report = build_report(metric, columns, table, columns[0], margin, spec_of)
        ceilings = [ceilings_for(before, old.columns), ceilings_for(after, new.columns)]
        reports.append(replace(report, _ceilings=ceilings, _is_diff=True))
        changes += [f"{after.label}: {text}" for text in _changes(before, after, table)]
    unmatched: list[Finding] = []
    for column in old.columns:
        if column not in (before for before, _ in pairs):
            changes.append(f"contender {column.label} vanished")
            if any(cells[old.columns.index(column)].median_ns for cells in tables[0].values()):
                unmatched.append(Finding(Reason.DROPPED, changes[-1], column.label))
    for index, column in enumerate(new.columns):
        if column not in (after for _, after in pairs):
            found = (fault_in(column, name, cells[index]) for name, cells in tables[1].items())
            faults = list(filter(None, found))
            changes += [f"contender {column.label} is new", *(fault.text for fault in faults)]
            unmatched += faults
    return Diff(reports, changes, unmatched)


def _counterparts(old: list[Column], new: list[Column]) -> list[tuple[Column, Column]]:
    """By label, then as written, then by system, wherever that leaves one on each side."""
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    pairs: list[tuple[Column, Column]] = []
    for key in (attrgetter("label"), _written, attrgetter("system")):
        matched = [column for pair in pairs for column in pair]
        for name in filter(None, dict.fromkeys(map(key, old))):
            left = [[c for c in side if key(c) == name and c not in matched] for side in (old, new)]
            if len(left[0]) == len(left[1]) == 1:
                pairs.append((left[0][0], left[1][0]))
    return pairs


def _written(column: Column) -> object:
    return column._streams[0].pairing.get("contender")


def _side_by_side(
    tables: tuple[dict[str, list[Cell]], ...],
    columns: tuple[int, int],
    spec_of: Callable[[str], WorkloadSpec | None],
) -> dict[str, list[Cell]]:
    names: dict[object, str] = {}
    table: dict[str, list[Cell]] = {}
    for side, index in enumerate(columns):
        for name, cells in tables[side].items():
            spec = spec_of(name)
            shown = names.setdefault(spec.identity if spec else name, name)
            if cells[index].status != MISSING:
                table.setdefault(shown, [Cell(MISSING), Cell(MISSING)])[side] = cells[index]
    return table


def _changes(before: Column, after: Column, table: dict[str, list[Cell]]) -> list[str]:
    a, b = flat_meta(before.meta), flat_meta(after.meta)
    ours, theirs = (_loaded_later(column) for column in (before, after))
    for name in differences(ours, theirs):
        a[f"loaded_code.{name}"], b[f"loaded_code.{name}"] = ours[name], theirs[name]
    changes = [
        f"{name} changed from {a.get(name, 'unset')} to {b.get(name, 'unset')}"
        for name in {**a, **b}
        if a.get(name) != b.get(name)
    ]
    for side, word in ((1, "vanished"), (0, "new")):
        if names := [name for name, cells in table.items() if cells[side].status == MISSING]:
            changes.append(f"{word}: {', '.join(names)}")
    return changes + [
        f"{name} went from {old.status} to {new.status}"
        for name, (old, new) in table.items()
        if old.status != new.status and MISSING not in (old.status, new.status)
    ]


def _loaded_later(column: Column) -> Digests:
    return {name: d for stream in column._streams for name, d in stream.loaded_later.items()}


def flat_meta(meta: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in meta.items():
        if name in _INCIDENTAL:
            continue
        inner = value.items() if isinstance(value, dict) else [("", value)]
        flat |= {f"{name}.{key}".rstrip("."): item for key, item in inner if item is not None}
    return flat
