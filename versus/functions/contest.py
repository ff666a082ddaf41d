"""Functions measured in rounds of paired turns, in this process."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lanekit.authoring.definition import ConfiguredLane, LaneDefinition
from lanekit.automatic.source import definition_of, packages_of
from lanekit.calls.task import Task, Terms
from lanekit.devices.base import Device
from lanekit.host.clock import Clock
from lanekit.host.source import versions_of
from lanekit.model.errors import BadReference, NotMeasured, Status, not_measured
from lanekit.model.flags import remedy_for
from lanekit.model.intervals import Estimate, paired
from lanekit.model.outcome import Outcome
from lanekit.model.row_builder import RowBuilder
from lanekit.model.rows import Pairing, Row
from lanekit.model.specs import WorkloadSpec
from lanekit.model.turn import LATENCY
from lanekit.runner.match import Match
from lanekit.worker.meta import describe
from versus.functions.check import check_cases, tasks_for
from versus.functions.session import device_for, session
from versus.functions.sharing import SharedArguments
from versus.functions.worker import CallWorker

# No process has to be woken between turns, so they can be short, and so share more of their noise.
_TURN_NS = 1_000_000
_ROUND_BUDGET_S = 0.08  # for each contender
_WARM_UP_BUDGET_S = 0.64  # of which warming up takes half, and more if times still fall
_FEWEST_ROUNDS = 3
_WROTE = "during timing, the kernel wrote to or beside its input {!r}; write to another buffer"
_SOMEONE_WROTE = (
    "during timing, a contender wrote to or beside {!r}, which they all share; "
    "compare them one at a time to find which"
)

Functions = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True, kw_only=True)
class Entries:
    """What `compare` was given."""

    contenders: Functions
    reference: Callable[..., Any]
    args: Sequence[Any]
    cases: Sequence[Sequence[Any]]
    terms: Terms
    name: str | None
    flops: int


class Contest:
    """The first contender is the baseline. It can be measured again, which adds rounds."""

    def __init__(self, entries: Entries, clock: Clock) -> None:
        self._entries, self._clock, self._run = entries, clock, os.urandom(6).hex()
        self.names = list(entries.contenders)
        self.lost: dict[str, NotMeasured] = {}
        self._rounds: dict[str, list[Outcome]] = {name: [] for name in self.names}
        self._meta: Row = {}

    @property
    def rounds(self) -> int:
        return max(map(len, self._rounds.values()))

    def estimate(self, name: str) -> Estimate | None:
        """Its latency over the baseline's."""
        if name in self.lost or self.names[0] in self.lost:
            return None
        turns = (
            [own.measured[LATENCY].turn_medians_ns for own in self._rounds[side]]
            for side in (name, self.names[0])
        )
        return paired(list(zip(*turns)))

    def measure(self, is_enough: Callable[[], bool], limit_s: float) -> None:
        """Verify, add rounds until they are enough or the time is up, and verify again."""
        entries = self._entries
        living = {n: own for n, own in entries.contenders.items() if n not in self.lost}
        with session([*living.values(), entries.reference, entries.args], entries.terms):
            task = Task(entries.reference, entries.args, entries.terms)
            # These come last, for other shapes could make a compiled function generic and slow.
            cases = tasks_for(
                entries.reference, () if self.rounds else entries.cases, entries.terms
            )
            self._play_unspoiled(living, task, is_enough, limit_s)
            for name in (name for name in living if name not in self.lost):
                try:
                    check_cases(living[name], cases)
                except BadReference:
                    raise
                except Exception as error:
                    self.lost[name] = not_measured(error)

    def rows(self) -> list[Row]:
        """A stream for each contender and round. One that was lost has no time from any round."""
        rows = []
        for slot, name in enumerate(self.names):
            meta = {**self._meta, "system": name, "label": name, **self._sources[name]}
            outcomes = [Outcome(lost=self.lost[name])] if name in self.lost else self._rounds[name]
            for number, outcome in enumerate(outcomes):
                pairing = Pairing(
                    run=self._run,
                    round=number,
                    rounds=len(outcomes),
                    slot=slot,
                    box=None,
                    contender=name,
                    mode="turns",
                    reason=None,
                )
                builder = RowBuilder(meta, pairing)
                rows.append(builder.meta_row([self._spec.name], [self._spec]))
                if outcome.lost:
                    rows.append(builder.unmeasured_row(self._spec.name, outcome.lost))
                else:
                    rows += builder.measured_rows(self._spec, outcome, f"{self._run}-{number}")
        for flag in (flag for row in rows for flag in row.get("flags", ())):
            flag["remedy"] = remedy_for(flag["name"], paired=True, one_process=True)
        return rows

    def _play_unspoiled(
        self, living: Functions, task: Task, is_enough: Callable[[], bool], limit_s: float
    ) -> None:
        """Samples that were taken on changed arguments count for nobody."""
        before, shared = self.rounds, SharedArguments(task)
        with contextlib.ExitStack() as stack:
            workers = self._workers(living, task, shared)
            for worker in workers:
                stack.callback(worker.close)
            try:
                self._play(list(living), Match(workers, paired=True), is_enough, limit_s)
            except BaseException:  # such as Ctrl-C; these rounds were not verified afterwards
                self._drop_rounds(before)
                raise
            if not (shared.inspect() or shared.spoiled):
                return
            self._drop_rounds(before)
            writes = {name: worker.find_write() for name, worker in zip(living, workers)}
        for name, written in writes.items():
            if written:
                self.lost[name] = NotMeasured(Status.FAILED, _WROTE.format(written))
            elif not any(writes.values()):
                unknown = NotMeasured(Status.ERROR, _SOMEONE_WROTE.format(shared.spoiled))
                self.lost.setdefault(name, unknown)
            elif name in self.lost and self.lost[name].status == Status.ERROR:
                del self.lost[name]  # the changed argument may be what made it raise
        if rest := {name: own for name, own in living.items() if name not in self.lost}:
            self._play_unspoiled(rest, task, is_enough, limit_s)

    def _drop_rounds(self, first: int) -> None:
        for outcomes in self._rounds.values():
            del outcomes[first:]

    def _workers(self, living: Functions, task: Task, shared: SharedArguments) -> list[CallWorker]:
        device = device_for(task)
        lane = _lane_on(device)
        if not self._meta:
            self._meta = describe(lane, Path("versus.compare"), device, kept=False)
            self._meta["one_process"] = True
            self._spec = _named(task, self._entries)
            self._sources = {name: _source_of(own, self._meta) for name, own in living.items()}
        return [
            CallWorker(function, task, shared, lane, device, self._meta, self._clock)
            for function in living.values()
        ]

    def _play(
        self, names: list[str], match: Match, is_enough: Callable[[], bool], limit_s: float
    ) -> None:
        before = self.rounds
        match.prepare([self._spec] * len(names), self._entries.terms.seed)
        deadline_ns = self._clock.now_ns() + limit_s * 1e9
        while True:
            self._record(names, match.take_samples(_ROUND_BUDGET_S))
            is_over = self.rounds >= _FEWEST_ROUNDS and self._clock.now_ns() > deadline_ns
            if is_over or len(self.lost) == len(self.names) or is_enough():
                break
        for name, outcome in zip(names, match.finish()):
            for own in self._rounds[name][before:]:
                own.fields = outcome.fields
            if outcome.lost:
                self._lose(name, outcome.lost)

    def _record(self, names: list[str], outcomes: list[Outcome]) -> None:
        for name, outcome in zip(names, outcomes):
            if outcome.lost:
                self._lose(name, outcome.lost)
            else:
                self._rounds[name].append(Outcome(outcome.measured))

    def _lose(self, name: str, lost: NotMeasured) -> None:
        if lost.fields.get("at_fault") == "reference":
            raise BadReference(lost.note)
        self.lost[name] = lost


def _lane_on(device: Device) -> ConfiguredLane:
    lane = LaneDefinition("versus.compare", type(device)).configure([])
    lane.settings = replace(lane.settings, budget_s=_WARM_UP_BUDGET_S, turn_ns=_TURN_NS)
    return lane


def _named(task: Task, entries: Entries) -> WorkloadSpec:
    spec = task.spec
    return replace(
        spec,
        name=entries.name or spec.name,
        kind=entries.name or spec.kind,
        flops=entries.flops,
        compute_bound=entries.flops > 0,
        digest=task.digest(),
    )


def _source_of(function: Callable[..., Any], meta: Row) -> Row:
    """Two edits of a function are two builds."""
    digest = hashlib.sha256(definition_of(function).encode()).hexdigest()[:12]
    return {
        "source": {"script": "versus.compare", "sha256": digest},
        "packages": versions_of(packages_of(function), known=meta["versions"]),
    }
