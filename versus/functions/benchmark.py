"""Functions measured in rounds of paired turns, in this process."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from collate.analysis.results import Results
from collate.analysis.stopping import rounds_needed
from collate.read.sources import read_rows
from lanekit.authoring.definition import ConfiguredLane, LaneDefinition
from lanekit.devices.base import Device
from lanekit.devices.introspection import code_of, definition_of, imported_inside, packages_of
from lanekit.host.clock import Clock
from lanekit.host.lock import machine_held
from lanekit.host.source import versions_of
from lanekit.model.digests import short_digest
from lanekit.model.errors import BadReference, NotMeasured, Status, not_measured
from lanekit.model.flags import remedy_for
from lanekit.model.goal import Goal, OpenEnded, Stop
from lanekit.model.outcome import Outcome
from lanekit.model.row_builder import RowBuilder
from lanekit.model.rows import Pairing, Row, to_line
from lanekit.model.turn import FORWARD, METRICS
from lanekit.runner.match import Match
from lanekit.worker.local import LocalWorker
from lanekit.worker.meta import describe
from lanekit.workloads.base import Context
from lanekit.workloads.function.call import FunctionCall
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.naming import workload_of
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.function.sharing import SharedArguments
from lanekit.workloads.function.workload import FunctionWorkload
from versus.functions.check import check_cases, examples_for
from versus.functions.progress import CheckProgress
from versus.functions.session import in_session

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


@dataclass(kw_only=True, eq=False, repr=False)
class Benchmark:
    """The first contender is the baseline. It can be measured again, which adds rounds."""

    contenders: Functions
    reference: Callable[..., Any]
    args: Sequence[Any]
    cases: Sequence[Sequence[Any]]
    options: CheckOptions
    name: str | None
    flops: int
    clock: Clock

    def __post_init__(self) -> None:
        self.names, self._run = list(self.contenders), os.urandom(6).hex()
        self.lost: dict[str, NotMeasured] = {}
        self._rounds: dict[str, list[Outcome]] = {name: [] for name in self.names}
        self._meta: Row = {}
        self._spent_s, self._is_met = 0.0, False
        self.calls_checked: Counter[str] = Counter()

    @property
    def rounds(self) -> int:
        return max(map(len, self._rounds.values()))

    def results(self, names: Sequence[str], goal: Goal) -> Results:
        """Of these contenders, with intervals that allow for stopping on `goal`."""
        return Results(read_rows(b"".join(map(to_line, self._rows(names, goal)))))

    def has_met(self, names: Sequence[str], goal: Goal) -> bool:
        needs = rounds_needed(self.results(names, goal).report(), goal)
        return not any(need.more_rounds for need in needs)

    def measure(self, names: Sequence[str], goal: Goal) -> None:
        """Verify, add rounds until `names` have met `goal` or its time is up, and verify again.

        The rows record the goal, so that their intervals allow for having stopped on it.
        """
        self.goal, self._judged = goal, names
        living = {n: f for n, f in self.contenders.items() if n not in self.lost}

        @machine_held(f"versus.compare in process {os.getpid()}")
        def verify_and_time(progress: CheckProgress) -> None:
            progress.show()
            kernels = list(self.contenders.values())  # lost ones too, so all rounds have one mode
            example = Example(self.reference, self.args, self.options, kernels)
            # These come last, for other shapes could make a compiled function generic and slow.
            cases = examples_for(
                self.reference, () if self.rounds else self.cases, self.options, kernels
            )
            self._time_without_writers(living, example, progress)
            progress.show()
            for name in (name for name in living if name not in self.lost):
                try:
                    check_cases(living[name], cases, progress.phases(name))
                except BadReference:
                    raise
                except Exception as error:
                    self.lost[name] = not_measured(error)

        used = [*living.values(), self.reference, self.args, self.cases]
        in_session(used, self.options.backward, verify_and_time)

    def to_jsonl(self) -> bytes:
        """The rows, and for each contender the meta row that says why sampling ended."""
        round_s = self._spent_s / max(self.rounds, 1)
        stop = Stop(reason="goal" if self._is_met else "time", start_s=0, workload_s=round_s)
        ends = (self._stream(name, max(self.rounds, 1), self.goal, stop) for name in self.names)
        rows = [*self._rows(self.names, self.goal), *(end.meta_row([]) for end in ends)]
        return b"".join(map(to_line, rows))

    def _rows(self, names: Sequence[str], goal: Goal) -> list[Row]:
        """A stream for each contender and round. One that was lost has no time from any round."""
        rows = []
        for name in names:
            outcomes = [Outcome(lost=self.lost[name])] if name in self.lost else self._rounds[name]
            for number, outcome in enumerate(outcomes):
                builder = self._stream(name, number, goal)
                rows.append(builder.meta_row([self._spec.name], [self._spec]))
                if outcome.lost:
                    rows.append(builder.unmeasured_row(self._spec.name, outcome.lost))
                else:
                    rows += builder.measured_rows(self._spec, outcome, f"{self._run}-{number}")
        for flag in (flag for row in rows for flag in row.get("flags", ())):
            flag["remedy"] = remedy_for(flag["name"], paired=True, one_process=True)
        return rows

    def _stream(self, name: str, number: int, goal: Goal, stop: Stop | None = None) -> RowBuilder:
        spent_s = self._spent_s * number / max(self.rounds, 1)  # rounds are about equally long
        pairing = Pairing(
            run=self._run,
            round=number,
            slot=self.names.index(name),
            contender=name,
            mode="turns",
            open_ended=OpenEnded(goal, spent_s, stop),
        )
        meta = {**self._meta, "system": name, "label": name, **self._sources[name]}
        return RowBuilder(meta, pairing)

    def _time_without_writers(
        self, living: Functions, example: Example, progress: CheckProgress
    ) -> None:
        """Time them all. If one wrote to the shared arguments, drop it and those samples."""
        before, shared = self.rounds, SharedArguments(example)
        with contextlib.ExitStack() as stack:
            device = example.callers_device()
            calls = [
                FunctionCall(example, function, device, progress.phases(name), shared)
                for name, function in living.items()
            ]
            workers = [self._worker_for(call, progress) for call in calls]
            progress.hide()
            for worker in workers:
                stack.callback(worker.close)
            try:
                self._time(list(living), Match(workers, paired=True))
            except BaseException:  # such as Ctrl-C; these rounds were not verified afterwards
                self._drop_rounds(before)
                raise
            if not (shared.inspect() or shared.overwritten):
                return
            self._drop_rounds(before)
            writes = {name: call.find_write(self.clock) for name, call in zip(living, calls)}
        for name, written in writes.items():
            if written:
                self.lost[name] = NotMeasured(Status.FAILED, _WROTE.format(written))
            elif not any(writes.values()):
                unknown = NotMeasured(Status.ERROR, _SOMEONE_WROTE.format(shared.overwritten))
                self.lost.setdefault(name, unknown)
            elif name in self.lost and self.lost[name].status == Status.ERROR:
                del self.lost[name]  # the changed argument may be what made it raise
        if rest := {name: f for name, f in living.items() if name not in self.lost}:
            self._time_without_writers(rest, example, progress)

    def _drop_rounds(self, first: int) -> None:
        for outcomes in self._rounds.values():
            del outcomes[first:]

    def _worker_for(self, call: FunctionCall, progress: CheckProgress) -> LocalWorker:
        lane = _lane_on(call.device)
        if not self._meta:
            self._meta = describe(lane, Path("versus.compare"), call.device, kept=False)
            self._meta["one_process"] = True
            self._spec = workload_of(call.example, self.name, self.flops)
            contenders = self.contenders.items()
            self._sources = {name: _source_of(f, self._meta) for name, f in contenders}
        context = Context(lane, call.device, call.phases)
        return LocalWorker(context, self._meta, self.clock, FunctionWorkload(call), progress.shown)

    def _time(self, names: list[str], match: Match) -> None:
        before, spent_before_s = self.rounds, self._spent_s
        metrics = (*METRICS, FORWARD) if self.options.backward else METRICS
        match.prepare([self._spec] * len(names), self.options.seed)
        began_ns, self._is_met = self.clock.now_ns(), False
        next_look = self.goal.fewest_rounds
        while not self._is_met and len(self.lost) < len(self.names):
            self._record(names, match.take_samples(_ROUND_BUDGET_S, metrics))
            spent_s = (self.clock.now_ns() - began_ns) / 1e9
            self._spent_s = spent_before_s + spent_s
            if self.rounds >= next_look:
                self._is_met = self.has_met(self._judged, self.goal)
                next_look = self.goal.next_look(self.rounds)
            if self.rounds >= _FEWEST_ROUNDS and spent_s > (self.goal.time_limit_s or 0):
                break
        for name, outcome in zip(names, match.finish()):
            for earlier in self._rounds[name][before:]:
                earlier.fields = outcome.fields
            self.calls_checked[name] += outcome.fields.get("calls_checked", 0)
            if outcome.lost:
                self._lose(name, outcome.lost)

    def _record(self, names: list[str], outcomes: list[Outcome]) -> None:
        for name, outcome in zip(names, outcomes):
            if outcome.lost:
                self._lose(name, outcome.lost)
            else:
                # Until the checks after timing, it has the math tier of the rounds that it joins.
                rounds = self._rounds[name]
                rounds.append(Outcome(outcome.measured, rounds[-1].fields if rounds else {}))

    def _lose(self, name: str, lost: NotMeasured) -> None:
        if lost.fields.get("at_fault") == "reference":
            raise BadReference(lost.note)
        self.lost[name] = lost


def _lane_on(device: Device) -> ConfiguredLane:
    lane = LaneDefinition("versus.compare", type(device)).configure([])
    lane.settings = replace(lane.settings, budget_s=_WARM_UP_BUDGET_S, turn_ns=_TURN_NS)
    return lane


def _source_of(function: Callable[..., Any], meta: Row) -> Row:
    """Two edits of a function are two builds."""
    digest, code = short_digest(definition_of(function)), short_digest(code_of(function))
    return {
        "source": {"script": "versus.compare", "sha256": digest, "code": code},
        "packages": versions_of(
            packages_of(function) | imported_inside(function), known=meta["versions"]
        ),
    }
