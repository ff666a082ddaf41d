"""One contender on this box: starting its processes, and making its rows."""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from lanekit.host.cpu import default_threads
from lanekit.host.janitor import Janitor
from lanekit.host.pipes import FILES_VARIABLE, Message
from lanekit.host.programs import describe_exit, isolate, signal_group
from lanekit.host.source import folder_commit
from lanekit.kinds.catalogue import built_in_spec
from lanekit.model.errors import EXIT_USAGE, UsageError
from lanekit.model.plan import Contender, Plan
from lanekit.model.redaction import with_settings
from lanekit.model.rows import Row, Stream
from lanekit.model.statistics import median_of_samples
from lanekit.model.turn import LATENCY
from lanekit.runner.match import Outcome
from lanekit.runner.process import CannotStart, WorkerProcess, worker_environment
from lanekit.worker.loaded import program_digests

_PACKAGE = Path(__file__).resolve().parents[1]
_FOREIGN_TIMEOUT_S = 600.0  # a whole process, not one call
_MOST_FOREIGN_BYTES = 16 << 20


class Entrant:
    def __init__(
        self,
        contender: Contender,
        plan: Plan,
        folder: Path,
        janitor: Janitor,
        tick: Callable[[], None],
    ) -> None:
        self.contender, self._plan, self._tick = contender, plan, tick
        self._janitor = janitor
        self.files = folder / str(contender.slot)  # what it writes here goes back with the rows
        self.files.mkdir()
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("--threads", type=int)
        self.threads = plan.threads or default_threads()
        with contextlib.suppress(argparse.ArgumentError):  # the lane will say what is wrong
            self.threads = parser.parse_known_args(contender.arguments)[0].threads or self.threads
        self.cores: list[int] | None = None
        self._python = os.path.expanduser(contender.python or sys.executable)
        self.worker: WorkerProcess | None = None
        self.stream: Stream | None = None
        self._ceilings: Message | None = None
        self._meta: Row = {}  # of the last worker that opened
        self._raw = False
        self._pairing: Row = {}

    def start(self) -> WorkerProcess:
        """Begin a worker unless one is alive. `open` waits for it."""
        if self.worker is None or not self.worker.alive:
            assert self.contender.script
            shared = ["--threads", str(self.threads), "--budget", str(self._plan.budget_s)]
            shared += ["--timeout", str(self._plan.timeout_s)] if self._plan.timeout_s else []
            script = _PACKAGE.parent / self.contender.script
            command = [self._python, str(_PACKAGE / "launch.py"), str(script), *shared]
            self.worker = WorkerProcess(
                [*command, *self.contender.arguments],
                self._environment(),
                self._janitor,
                self._tick,
                self.cores,
            )
        return self.worker

    def open(self) -> WorkerProcess:
        """A worker that has opened its device, paused."""
        worker = self.start()
        if not worker.hello:
            try:
                worker.wait_until_open()
            except CannotStart as error:
                if error.status == EXIT_USAGE:
                    raise UsageError(
                        f"contender {self.contender.written!r} is wrongly written"
                    ) from None
                if not error.python or self.contender.python or self._python == error.python:
                    raise
                self._python = error.python
                return self.open()
            if self._ceilings is None:  # on the first start, when no other worker runs
                self._ceilings = worker.ceilings()
                if not worker.alive:
                    return self.open()
            worker.pause()
            self._meta, self._raw = self._described(worker.hello["meta"]), worker.hello["raw"]
        return worker

    def close(self, grace_s: float = 5.0) -> None:
        if self.worker:
            self.worker.close(grace_s)

    def begin_stream(self, planned: list[str], pairing: Row) -> Row:
        self.stream, self._pairing = Stream(self._meta, self._raw), pairing
        return self.stream.meta_row(planned, pairing=pairing)

    def _described(self, own: Row) -> Row:
        """What a worker says of itself, and what only its driver knows."""
        meta, contender = {**own, **(self._ceilings or {})}, self.contender
        named = {"python": contender.python} if contender.python else {}
        meta = with_settings(meta, {**contender.env, **named})
        if contender.checkout:
            commit = folder_commit(Path(contender.checkout).expanduser())
            meta["commits"] = {"checkout": commit or "unknown", **meta["commits"]}
        if contender.label and "label" not in meta:
            meta["label"] = contender.label
        return meta

    def rows(self, workload: str, outcome: Outcome, pair: str, in_turns: bool) -> list[Row]:
        """The workload's rows, after a new meta row if the build has changed within the round."""
        assert self.stream and self.worker
        loaded_code, metas = self.worker.loaded_code, []
        if not self.stream.is_of(self._meta, loaded_code):
            metas.append(self.begin_stream([workload], self._pairing))
        rows = self._rows_of(workload, outcome, pair, in_turns)
        self.stream.report_code(rows, loaded_code)
        return [*metas, *rows]

    def _rows_of(self, workload: str, outcome: Outcome, pair: str, in_turns: bool) -> list[Row]:
        assert self.stream
        if lost := outcome.lost:
            return [self.stream.unmeasured_row(workload, lost.status, lost.note, **lost.fields)]
        spec = built_in_spec(workload)
        assert spec
        rows = self.stream.measured_rows(spec, outcome.measured, outcome.fields)
        for row in rows:
            own = row["metric"] in outcome.measured and (row["metric"], row["timer"]) != (
                "kernel_ns",
                "wall",
            )
            source = row["metric"] if own else LATENCY
            turns = [median_of_samples(turn.samples_ns) for turn in outcome.measured[source].turns]
            row["pair"] = f"{pair}/{source}" if in_turns else pair
            row["turns_ns"] = turns if in_turns else [row["median_ns"]]
        return rows

    def run_foreign(self, workload: str) -> Message:
        """Run a producer that only prints rows. The desk validates them."""
        assert self.contender.command
        command = [word.replace("{workload}", workload) for word in self.contender.command]
        limit_s = self._plan.timeout_s or _FOREIGN_TIMEOUT_S
        digests = program_digests(command)
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    command,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    preexec_fn=lambda: isolate(self.cores),
                )
            except OSError as error:
                raise CannotStart(f"cannot run {command[0]}: {error.strerror}") from None
            self._janitor.watch(process.pid)
            deadline = time.monotonic() + limit_s
            try:
                while process.poll() is None and time.monotonic() < deadline:
                    self._tick()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(0.25)
                status = process.poll()
            finally:
                signal_group(process, 9)
                self._janitor.forget(process.pid)
                process.wait()
            output.seek(0)
            text = output.read(_MOST_FOREIGN_BYTES).decode(errors="replace")
        printed = {"text": text, "loaded_code": digests}
        if status is None:
            return {**printed, "status": "timeout", "cause": f"did not end within {limit_s:g} s"}
        cause = describe_exit(status)
        return {**printed, "status": "error", "cause": cause, "clean": status == 0}

    def _environment(self) -> dict[str, str]:
        environment = worker_environment(self.threads, self.contender.env)
        if checkout := self.contender.checkout:
            paths = (os.path.expanduser(checkout), environment.get("PYTHONPATH"))
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            if not os.path.isdir(os.path.expanduser(checkout)):  # or the installed copy would run
                raise CannotStart(f"its checkout {checkout} is not a folder")
        return {**environment, FILES_VARIABLE: str(self.files)}
