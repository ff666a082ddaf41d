"""A lane script's own driver: one worker, replaced whenever it crashes or hangs."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from lanekit.host.console import Output, describe_os_error, say
from lanekit.host.janitor import Janitor
from lanekit.host.lock import MachineLock
from lanekit.host.signals import Stopped, raise_on_stop_signals
from lanekit.host.suspension import Suspended, Suspension
from lanekit.model.errors import EXIT_FAILED
from lanekit.model.flags import flag
from lanekit.model.rows import Row, Stream, to_line
from lanekit.model.series import Series
from lanekit.model.settings import Settings
from lanekit.model.specs import WorkloadSpec
from lanekit.model.text import duration
from lanekit.model.turn import LATENCY
from lanekit.runner.match import Match
from lanekit.runner.process import (
    CannotStart,
    NotMeasured,
    WorkerProcess,
    fresh_seed,
    worker_environment,
)

Result = TypeVar("Result")
_Measured = tuple[dict[str, Series], Row]  # samples by metric, and fields for the rows


class Supervisor:
    def __init__(self, options: Settings, suspension: Suspension) -> None:
        self._suspension = suspension
        self._options, self._output, self._lock = options, Output(), MachineLock()
        self._worker: WorkerProcess | None = None
        self._ceilings: Row = {}
        self._janitor = Janitor()

    def run(self, workloads: list[WorkloadSpec]) -> int:
        worker = self._redone_after_ctrl_z(self._live_worker)
        self._ceilings = self._redone_after_ctrl_z(lambda: self._live_worker().ceilings())
        stream, status = self._begin_stream(worker, workloads), 0
        for index, workload in enumerate(workloads):
            measure = partial(self._measure, workload, stream.meta["system"])
            try:
                outcome: _Measured | NotMeasured = self._redone_after_ctrl_z(measure)
            except NotMeasured as lost:
                outcome = lost
                status = status if lost.status == "unsupported" else EXIT_FAILED
            worker = self._worker or worker
            if "meta" in worker.hello and not stream.is_of(
                worker.hello["meta"], worker.loaded_code
            ):
                say("warning: the lane changed while it ran, so the rest is a column of its own")
                stream = self._begin_stream(worker, workloads[index:])
            rows, summary = self._rows_of(stream, workload, outcome)
            stream.report_code(rows, worker.loaded_code)
            self._output.write(b"".join(map(to_line, rows)))
            say(f"{stream.meta['system']} {workload.name}: {summary}")
        return status

    def _begin_stream(self, worker: WorkerProcess, planned: list[WorkloadSpec]) -> Stream:
        stream = Stream({**worker.hello["meta"], **self._ceilings}, self._options.raw)
        self._output.write(to_line(stream.meta_row([workload.name for workload in planned])))
        return stream

    def _rows_of(
        self, stream: Stream, workload: WorkloadSpec, outcome: _Measured | NotMeasured
    ) -> tuple[list[Row], str]:
        """The rows to print, and a few words on them."""
        if isinstance(outcome, NotMeasured):
            row = stream.unmeasured_row(
                workload.name, outcome.status, outcome.note, **outcome.fields
            )
            return [] if self._options.ok_only else [row], f"{outcome.status}: {outcome.note}"
        rows = stream.measured_rows(workload, *outcome)
        latency = next(row for row in rows if row["metric"] == LATENCY)
        flags = ", ".join(found["name"] for found in latency["flags"])
        return rows, duration(latency["median_ns"]) + (f" ({flags})" if flags else "")

    def close(self, grace_s: float) -> None:
        if self._worker:
            with contextlib.suppress(Stopped, Suspended):  # the rows are out
                self._worker.close(grace_s)
        self._lock.release()
        self._janitor.close()

    def _redone_after_ctrl_z(self, step: Callable[[], Result]) -> Result:
        """In a fresh worker, so that no sample or time limit spans the pause."""
        while True:
            try:
                return step()
            except Suspended:
                if self._worker:
                    self._worker.close(grace_s=0.5)
                self._lock.release()
                self._suspension.stop()

    def _tick(self) -> None:
        self._output.check_reader()
        self._suspension.check()

    def _live_worker(self) -> WorkerProcess:
        if self._worker is None or not self._worker.alive:
            command = [sys.executable, *sys.orig_argv[1:]]
            environment = worker_environment(self._options.threads)
            self._worker = WorkerProcess(command, environment, self._janitor, self._tick)
            self._worker.wait_until_open()
        return self._worker

    def _measure(self, workload: WorkloadSpec, system: str) -> _Measured:
        try:
            worker = self._live_worker()
        except CannotStart as error:
            raise NotMeasured("error", f"the worker did not start again: {error}") from None
        flags = []
        if not self._lock.acquire(f"lane {system}, process {os.getpid()}"):
            flags.append(flag("busy", f"this machine was also measuring for {self._lock.owner()}"))
        (outcome,) = Match([worker], paired=False).play(workload.name, fresh_seed(), explain=True)
        if outcome.lost:
            raise outcome.lost
        return outcome.measured, {**outcome.fields, "flags": flags}


def supervise(workloads: list[WorkloadSpec], options: Settings) -> int:
    raise_on_stop_signals()
    with Suspension() as suspension:
        supervisor, grace_s = Supervisor(options, suspension), 0.5
        try:
            status, grace_s = supervisor.run(workloads), 5
            return status
        except Stopped as stopped:
            return stopped.status
        except OSError as error:
            say(f"cannot write the rows to {describe_os_error(error)}")
            return EXIT_FAILED
        finally:
            supervisor.close(grace_s)
