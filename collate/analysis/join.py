"""Joining streams per workload. Repeated runs are combined, and a wrong result outranks them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from collate.analysis.columns import Column
from collate.read.store import UNMEASURED, Record, Store
from lanekit.kinds.catalogue import identity_of
from lanekit.model.flags import flag, flags_that_count
from lanekit.model.intervals import Runs
from lanekit.model.statistics import median_of_runs
from lanekit.model.text import duration
from lanekit.model.tiers import TIERS

MISSING = "missing"
# One unchanged kernel was seen to vary 1.8 times between processes.
BEYOND_NOISE = 2.0
_STREAM_AND_TIME = attrgetter("stream", "median_ns")
_GRAVITY = ("unsupported", "timeout", "error", "failed")


class Spread(NamedTuple):
    """What a cell's intervals are made of."""

    runs: Runs  # one time for each process; repeats within one are not independent
    sessions: int  # the rounds of one `versus run` count as one
    turns: dict[str, list[int]]  # by pair


@dataclass(slots=True)
class Cell:
    """One column's result for one workload and metric. Times are None unless `status` is ok.

    Over several runs, each time is the median of the runs' own, and `samples` is their sum.
    """

    status: str  # ok, missing, or the status of the row that says why not
    median_ns: int | None = None
    p10_ns: int | None = None
    p90_ns: int | None = None
    samples: int = 0
    runs: int = 0
    timer: str | None = None
    math: str | None = None
    flops: int = 0
    moved_bytes: int = 0
    flag_names: tuple[str, ...] = ()
    _records: list[Record] = field(default_factory=list, repr=False)  # those behind `status`
    _others: list[Record] = field(default_factory=list, repr=False)
    _store: Store | None = field(default=None, repr=False, compare=False)
    _known_spread: Spread | None = field(default=None, repr=False, compare=False)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Every row for this cell, whole; first those that decide its status."""
        return [self._row(record) for record in (*self._records, *self._others)]

    @property
    def first_row(self) -> dict[str, Any]:
        return self._row(self._records[0]) if self._records else {}

    @property
    def note(self) -> str:
        return str(self.first_row.get("note", ""))

    @property
    def flags(self) -> list[dict[str, str]]:
        """Name, cause and remedy of each flag."""
        found: dict[str, dict[str, str]] = {}
        for record in self._records:
            if set(record.traits.flags) & set(self.flag_names) - set(found):
                found = {f["name"]: f for f in self._row(record)["flags"]} | found
        if "incomplete" in self.flag_names and "incomplete" not in found:
            other = self._others[0]
            why = self._row(other).get("note", f"{other.traits.timer} time, {other.traits.math}")
            what = other.traits.status if other.traits.status != "ok" else "not comparable"
            found["incomplete"] = flag("incomplete", f"{len(self._others)} run(s) {what}: {why}")
        if "runs-differ" in self.flag_names and "runs-differ" not in found:
            times = [record.median_ns for record in self._records]
            span = f"{duration(min(times))} to {duration(max(times))}"
            found["runs-differ"] = flag("runs-differ", f"its runs range from {span}")
        return [found[name] for name in self.flag_names]

    @property
    def _spread(self) -> Spread:
        if self._known_spread is None:
            times = dict(map(_STREAM_AND_TIME, self._records))
            sessions, turns = len(times), {}
            if self._store and self._store.has_pairing:  # visiting every stream is slow
                sessions = len({stream.pairing.get("run", stream) for stream in times})
                rows = (self._row(record) for record in self._records if record.stream.pairing)
                turns = {
                    r["pair"]: r["turns_ns"] for r in rows if "pair" in r and r.get("turns_ns")
                }
            self._known_spread = Spread(Runs.of(list(times.values())), sessions, turns)
        return self._known_spread

    @property
    def _statuses(self) -> set[str]:
        return {record.traits.status for record in (*self._records, *self._others)}

    @property
    def _faults(self) -> set[str]:
        return self._statuses - {"ok", "unsupported"}

    def _row(self, record: Record) -> dict[str, Any]:
        assert self._store is not None
        return self._store.row(record)


class Join:
    def __init__(self, store: Store, columns: list[Column]) -> None:
        self._store, self._columns = store, columns
        planned = (
            name
            for stream in store.streams
            for name in (stream.detail("planned", list, []) if stream.has_id else [])
        )
        # 1k and 1024 are one workload, shown as it was first written.
        spelled: dict[object, str] = {}
        self._shown = {
            name: spelled.setdefault(identity_of(name), name)
            for name in dict.fromkeys([*planned, *store.workloads])
        }
        self.workloads = list(spelled.values())

    def cells(self, metric: str) -> dict[str, list[Cell]]:
        """For each workload, a cell for each column."""
        table: dict[str, list[Cell]] = {name: [] for name in self.workloads}
        missing = Cell(MISSING)
        for column in self._columns:
            measured: dict[str, list[Record]] = defaultdict(list)
            unmeasured: dict[str, list[Record]] = defaultdict(list)
            for stream in column._streams:
                for name, record in self._store.records(stream, metric):
                    measured[self._shown[name]].append(record)
                for name, record in self._store.records(stream, UNMEASURED):
                    unmeasured[self._shown[name]].append(record)
            for name, cells in table.items():
                good, bad = measured.get(name, []), unmeasured.get(name, [])
                cells.append(self._combine(name, good, bad) if good or bad else missing)
        return table

    def _combine(self, workload: str, good: list[Record], bad: list[Record]) -> Cell:
        bad = sorted(bad, key=_gravity, reverse=True)
        if bad and (not good or bad[0].traits.status == "failed"):
            status = bad[0].traits.status
            return Cell(status, runs=len(bad), _records=bad, _others=good, _store=self._store)
        # Times of another clock or tier would not belong in one median.
        all_traits, medians, p10s, p90s, samples, _, _ = zip(*good)
        alike = all_traits.count(all_traits[0]) == len(good)
        if not alike:
            kinds = defaultdict(list)
            for record in good:
                kinds[record.traits[1:3]].append(record)
            good, *rest = sorted(kinds.values(), key=len, reverse=True)
            bad += [record for records in rest for record in records]
            _, medians, p10s, p90s, samples, _, _ = zip(*good)
        traits = good[0].traits
        flags = (
            traits.flags if alike else flags_that_count([record.traits.flags for record in good])
        )
        apart = max(medians) > BEYOND_NOISE * min(medians)
        return Cell(
            "ok",
            median_of_runs(medians),
            median_of_runs(p10s),
            median_of_runs(p90s),
            sum(samples),
            len(good),
            traits.timer,
            traits.math or _dtype_in(workload),
            traits.flops,
            traits.moved_bytes,
            flags + ("incomplete",) * bool(bad) + ("runs-differ",) * apart,
            good,
            bad,
            self._store,
        )


def _gravity(record: Record) -> int:
    return _GRAVITY.index(record.traits.status) if record.traits.status in _GRAVITY else 1


def _dtype_in(name: str) -> str | None:
    return next((part for part in name.split("_")[1:] if part in (*TIERS, "f64")), None)
