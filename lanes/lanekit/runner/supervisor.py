"""The life cycle of one lane's workers: started, replaced when lost, and reported in rows."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable

from lanekit.host.console import say
from lanekit.host.gpus import MACHINE, Hardware, cuda_cards_under, hardware_of
from lanekit.model import worker_messages as messages
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.outcome import Outcome
from lanekit.model.row_builder import RowBuilder
from lanekit.model.rows import Digests, Pairing, Row, same_build
from lanekit.model.specs import Unresolved, WorkloadSpec
from lanekit.runner.crash_blame import CrashTrials
from lanekit.runner.crashes import Crashed
from lanekit.runner.match import Worker, WorkloadHistory
from lanekit.runner.process import WorkerProcess
from lanekit.runner.profiling import Profiling, has_profile
from lanekit.runner.spawning import CannotStart


class Supervisor:
    """`launch` starts a process."""

    def __init__(self, launch: Callable[[], WorkerProcess], workloads: list[str]) -> None:
        self._launch, self._workloads = launch, workloads
        self._worker: WorkerProcess | None = None
        self._ceilings: Row | None = None  # the meta row's field, once it has been asked for
        self._rows: RowBuilder | None = None
        self.trials, self._profiling = CrashTrials(launch), Profiling(launch)
        self.histories: dict[str, WorkloadHistory] = defaultdict(WorkloadHistory)
        self._build: tuple[Row, Digests] = {}, {}  # that the histories are of
        self.passed: dict[str, bool] = {}  # what the last worker ran, and whether it passed
        # Of the last worker that opened:
        self.meta: Row = {}
        self.specs: dict[str, WorkloadSpec] = {}
        self.unknown: dict[str, Unresolved] = {}
        self._failed: dict[str, messages.NoTime] = {}
        self._raw = False
        self.on_open: Callable[[Hardware], None] = lambda hardware: None  # before any kernel runs

    @property
    def is_alive(self) -> bool:
        return self._worker is not None and self._worker.alive

    def start(self) -> WorkerProcess:
        """Begin a worker unless one is alive. `open` waits for it."""
        if self._worker is None or not self._worker.alive:
            self._worker, self.passed = self._launch(), {}
        return self._worker

    def open(self) -> WorkerProcess:
        """A worker that has opened its device. Raise CannotStart if there can be none."""
        worker = self.start()
        if worker.is_open:
            return worker
        worker.wait_until_open()
        try:
            resolved = worker.perform(messages.Resolve(self._workloads))
        except NotMeasured as lost:
            raise CannotStart(lost.note) from None
        self.on_open(self.hardware(resolved.specs))
        if self._ceilings is None:  # on the first start, when no other worker runs
            self._ceilings = _ceilings_of(worker)
            if not worker.alive:
                return self.open()
        self.meta = self._described({**worker.hello.meta, **self._ceilings})
        self.specs, self.unknown, self._failed = {}, {}, {}
        self._take_in(resolved)
        self._learn(resolved.preloads)
        self._raw = worker.hello.settings.raw
        return worker

    def open_for(self, workload: str) -> tuple[Worker, WorkloadSpec]:
        """A worker and its own spec of `workload`. Raise NotMeasured if there is none."""
        try:
            worker = self.open()
        except CannotStart as error:
            raise NotMeasured(Status.ERROR, f"the worker did not start again: {error}") from None
        if workload not in self._workloads:
            worker.resume()
            self._take_in(worker.perform(messages.Resolve([workload])))
        if failed := self._failed.get(workload):
            raise NotMeasured(failed.status, failed.note, failed.fields)
        if unknown := self.unknown.get(workload):
            note = f"this lane does not know the workload: {unknown.cause}"
            raise NotMeasured(Status.UNSUPPORTED, note)
        return worker, self.specs[workload]

    def hardware(self, specs: Iterable[WorkloadSpec]) -> Hardware:
        """What these workloads occupy on the last worker's device."""
        assert self._worker
        if any(tensor.place == "peer" for spec in specs for tensor in spec.tensors):
            return MACHINE  # the framework chooses the second device
        return hardware_of(self._worker.hello.meta.get("device_identity"), self._cuda_cards)

    def forget_other_builds(self) -> bool:
        """Return whether the history was of another build than the present worker's."""
        assert self._worker
        (meta, code), loaded = self._build, self._worker.loaded_code
        if changed := bool(meta) and not same_build((self.meta, loaded), self._build):
            self.histories.clear()
        self._build = self.meta, code | loaded
        return changed

    def end_workload(self, workload: str, outcome: Outcome, close: bool) -> Crashed | None:
        """Profile it if that is due, and free it. Return a crash in any of its phases."""
        assert self._worker
        lost = outcome.lost
        try:
            self._release(self._worker, outcome, close)
        except NotMeasured as later:
            lost = later
        # After an error or a timeout, the worker was not closed in good order.
        in_order = lost is None or lost.status in (Status.FAILED, Status.UNSUPPORTED)
        if in_order and not isinstance(lost, Crashed):
            crash = self._worker.crash_on_closing()
            if crash and not self.trials.closing_always_crashes:
                lost = crash
        outcome.lost = outcome.lost or lost
        if not (outcome.lost and outcome.lost.status is Status.UNSUPPORTED):
            self.passed[workload] = outcome.lost is None
        return lost if isinstance(lost, Crashed) else None

    def _release(self, worker: WorkerProcess, outcome: Outcome, close: bool) -> None:
        if not worker.alive:
            return
        was_paused, profiling = worker.is_paused, self._profiling
        request = outcome.to_profile if has_profile(worker.hello) and not outcome.lost else None
        worker.resume()
        if request and (close or not profiling.needs_second(worker.hello)):
            outcome.fields |= profiling.in_place(worker)
            request, close = None, close or worker.hello.device.profiling_lingers
        if not worker.alive or worker.perform(messages.Release()).retire or close:
            worker.close()
        elif was_paused:
            worker.pause()
        if request:
            outcome.fields |= profiling.in_second(worker, request)

    def close(self, grace_s: float = 5.0) -> None:
        if self._worker:
            self._worker.close(grace_s)
        self._profiling.close(grace_s)

    def begin_stream(self, planned: list[str], pairing: Pairing | None = None) -> Row:
        """Return its meta row."""
        self._rows = RowBuilder(self.meta, pairing, self._raw)
        specs = [self.specs[name] for name in planned if name in self.specs]
        return self._rows.meta_row(planned, specs)

    def renew_stream(self, planned: list[str]) -> list[Row]:
        """A new stream's meta row if the build has changed since this one began, or else none."""
        assert self._rows and self._worker
        if self._rows.is_of(self.meta, self._worker.loaded_code):
            return []
        return [self.begin_stream(planned, self._rows.pairing)]

    def rows(self, workload: str, outcome: Outcome, pair: str | None = None) -> list[Row]:
        assert self._rows and self._worker
        if outcome.lost:
            rows = [self._rows.unmeasured_row(workload, outcome.lost)]
        elif not outcome.measured:
            rows = [self._rows.right_row(workload, outcome)]
        else:
            rows = self._rows.measured_rows(self.specs[workload], outcome, pair)
        if spec := self.specs.get(workload):
            rows = [row | spec.row_fields for row in rows]
        self._rows.list_new_code(rows[0], self._worker.loaded_code)
        return rows

    def _learn(self, preloads: list[messages.Preload]) -> None:
        """What a warm parent could import for later workers."""

    def _described(self, meta: Row) -> Row:
        """A worker's meta, with what only its driver knows."""
        return meta

    def _cuda_cards(self) -> dict[str, str]:
        """Those that its workers see."""
        return cuda_cards_under(os.environ)

    def _take_in(self, resolved: messages.Resolved) -> None:
        self.specs |= {spec.name: spec for spec in resolved.specs}
        self.unknown |= {unknown.name: unknown for unknown in resolved.unknown}
        self._failed |= dict(resolved.failed)


def _ceilings_of(worker: WorkerProcess) -> Row:
    if not worker.hello.settings.ceilings:
        return {}
    fields: Row = {}
    try:
        fields["ceilings"] = worker.perform(messages.MeasureCeilings()).fields
    except NotMeasured as lost:
        say(f"{worker.hello.meta['system']} has no ceilings: {lost.note}")
    worker.close()  # so that what these kernels leave behind reaches no workload
    return fields
