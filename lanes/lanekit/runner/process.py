"""A driver's handle on one worker process."""

import contextlib
import os
import re
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from lanekit.host.pipes import WHERE_SIGNAL, Lines, ready, send
from lanekit.host.programs import describe_exit, signal_group
from lanekit.host.signals import CLOSING_S
from lanekit.model import worker_messages as messages
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.rows import Digests
from lanekit.model.turn import LATENCY, Turn, TurnRequest
from lanekit.model.wire import Answer, Message, Request, from_wire
from lanekit.runner.clocks import Reading, read_clock, require_agreement
from lanekit.runner.crashes import Crashed, is_crash
from lanekit.runner.launcher import Launcher
from lanekit.runner.spawning import OPEN_TIMEOUT_S, POLL_S, CannotStart

_MOST_STACK_LINES, _LONGEST_STACK_LINE = 200, 2000
_LONGEST_ANSWER = 1 << 28
_JUNK = "something wrote to the pipe of the worker's answers"
_OTHER_VERSION = "the worker runs another version of lanekit; name the lane's own script"


class WorkerProcess:
    """`tick` is called while waiting, and may raise to give up."""

    def __init__(
        self,
        launcher: Launcher,
        tick: Callable[[], None] = lambda: None,
        assigned: messages.Assign | None = None,
        variables: dict[str, str] | None = None,
    ) -> None:
        self._launcher, self._tick, self._assigned = launcher, tick, assigned
        their_requests, self._requests = os.pipe()
        answers, their_answers = os.pipe()
        self._answers, self._pending = Lines(answers), deque[Message]()
        self._stack: list[str] = []
        self._probes = 0
        self._call_ns, self._phase, self.alive = 0, "starting", True
        try:
            self._process, self._relay = launcher.start(
                their_requests, their_answers, tick, variables or {}
            )
        except BaseException:
            os.close(self._requests)
            os.close(answers)
            raise
        finally:
            os.close(their_requests)
            os.close(their_answers)
        self._hello: messages.Hello | None = None
        self.is_paused = False
        self._entered: set[str] = set()  # the present workload's phases
        self.loaded_code: Digests = {}  # all that it has reported
        self._timeout_s = OPEN_TIMEOUT_S

    @property
    def is_open(self) -> bool:
        return self._hello is not None

    @property
    def is_running(self) -> bool:
        """Something else may have ended it since its last answer."""
        return self.alive and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def last_output(self) -> list[str]:
        """The last lines that it printed, if its launcher is quiet."""
        return self._relay.last_lines

    @property
    def progress(self) -> tuple[str, int]:
        """Its last phase, and the count of its workload's probes so far."""
        return self._phase, self._probes

    @property
    def hello(self) -> messages.Hello:
        assert self._hello, "the worker has not opened its device yet"
        return self._hello

    def wait_until_open(self) -> None:
        try:
            first = self._receive(OPEN_TIMEOUT_S)
        except NotMeasured as lost:
            raise CannotStart(lost.note, status=self._process.returncode) from None
        if isinstance(first, messages.CannotOpen):
            self.close()
            raise CannotStart(first.cause, python=first.try_python, maybe_busy=first.imported)
        assert isinstance(first, messages.Hello)
        self._hello, self._timeout_s = first, first.settings.timeout_s
        self.loaded_code |= first.meta["loaded_code"]
        try:
            if self._assigned:
                self.perform(self._assigned)
        except NotMeasured as lost:
            raise CannotStart(lost.note) from None

    def perform(self, request: Request[Answer]) -> Answer:
        if isinstance(request, TurnRequest):
            return cast(Answer, self._turn(request))
        if isinstance(request, messages.Prepare | messages.Check):
            self._entered.clear()
        elif isinstance(request, messages.Release):
            self._phase = "the freeing of its buffers"
        if isinstance(request, messages.Prepare):
            self._clock_before = self._read_clock()
        elif isinstance(request, messages.Finish):
            step_ns = self.hello.meta["clock_floor_ns"]
            require_agreement(self._clock_before, self._read_clock(), step_ns)
        answer = self._exchange(request, max(self._timeout_s, 60))
        if isinstance(answer, messages.Prepared):
            self._call_ns = answer.call_ns
        return answer

    def _read_clock(self) -> Reading:
        return read_clock(lambda: self.perform(messages.ReadClock()).now_ns)

    def _turn(self, request: TurnRequest) -> Turn:
        self._phase = f"timing {request.metric}"
        # The worker is silent during a turn, so allow for all of its calls, and for evictions.
        others_ns = (request.calls - 1) * self._call_ns + request.count * self.hello.device.evict_ns
        others_s = 3 * others_ns / 1e9
        began = time.perf_counter_ns()
        turn = self._exchange(request, self._timeout_s + max(others_s, 0))
        turn = replace(turn, driver_ns=time.perf_counter_ns() - began)
        if request.metric == LATENCY and turn.samples_ns:
            self._call_ns = max(self._call_ns, max(turn.samples_ns))
        return turn

    def _exchange(self, request: Request[Answer], limit_s: float) -> Answer:
        while not ready([], [self._requests], POLL_S):  # it answers what it has not read
            self._tick()
        with contextlib.suppress(BrokenPipeError):  # its death is reported below
            send(self._requests, request)
        answer = self._receive(limit_s)
        if isinstance(answer, messages.NoTime):
            if answer.status is Status.ERROR:
                self.close()  # a device's errors can be sticky, so the next workload starts afresh
            raise NotMeasured(answer.status, answer.note, answer.fields)
        return cast(Answer, answer)

    def pause(self) -> None:
        if self.alive and not self.is_paused:
            self.is_paused = True
            signal_group(self._process, signal.SIGSTOP)

    def resume(self) -> None:
        if self.alive and self.is_paused:
            signal_group(self._process, signal.SIGCONT)
            self.is_paused = False

    def close(self, grace_s: float = 5.0) -> None:
        """Let the worker close its device, then end whatever is left of its group."""
        if not self.alive:
            return
        signal_group(self._process, signal.SIGCONT)
        self.alive = False
        interrupted = grace_s < 1
        # Until it has said hello, nobody knows what it has opened.
        has_begun = messages.OPENING in self._entered
        in_order = self._hello.device.needs_orderly_exit if self._hello else has_begun
        deadline = time.monotonic() + (CLOSING_S if in_order else grace_s)
        try:
            if interrupted and (self._hello or in_order):  # it may be busy
                signal_group(self._process, signal.SIGINT)
            os.close(self._requests)  # second, or the signal could land inside the device's close
            while not self._ends_within(POLL_S) and time.monotonic() < deadline:
                if not interrupted:  # a slow close must not pass for a frozen connection
                    self._tick()
        finally:
            if in_order:  # also after a Ctrl-C that came just now
                self._ends_within(max(0, deadline - time.monotonic()))
            signal_group(self._process, signal.SIGKILL)
            self._ends_within(10)  # it may be stuck inside a driver
            self._launcher.forget(self._process)
            os.close(self._answers.fd)
            self._relay.close()

    def crash_on_closing(self) -> Crashed | None:
        """For a worker that was idle when it was closed."""
        if self.alive or not is_crash(self._process.returncode):
            return None
        event = f"the worker {describe_exit(self._process.returncode)} as it closed"
        return Crashed(event, {}, self._entered, on_closing=True)

    def _ends_within(self, seconds: float) -> bool:
        return self._relay.wait_for(self._process, seconds)

    def _receive(self, limit_s: float) -> Message:
        deadline: float | None = time.monotonic() + limit_s
        while True:
            while self._pending:
                message = self._pending.popleft()
                if isinstance(message, messages.Loaded):
                    self.loaded_code |= message.code
                elif isinstance(message, messages.Phase):
                    self._phase, self._probes = message.name, message.probes
                    self._entered.add(message.name)
                    deadline = time.monotonic() + self._timeout_s if message.limited else None
                else:
                    return message
            self._tick()
            if self._read(POLL_S):
                continue
            if self._answers.closed or self._process.poll() is not None:
                self.close()
                ending = describe_exit(self._process.returncode)
                raise self._lost(Status.ERROR, f"the worker {ending}")
            if deadline is not None and time.monotonic() > deadline:
                remedy = "; raise --timeout or use a smaller size"
                raise self.time_out(f"no result within {self._timeout_s:g} s", remedy)

    def _read(self, wait_s: float) -> bool:
        """Take in what the worker has sent, and return whether there was anything."""
        if self._answers.closed or not self._relay.wait(wait_s, self._answers.fd):
            return False
        for line in self._answers.read():
            try:
                self._pending.append(from_wire(line))
            except ValueError:
                if line.startswith(b"{"):
                    self.close(grace_s=0)
                    note = _JUNK if self._hello else _OTHER_VERSION
                    raise NotMeasured(Status.ERROR, note) from None
                if len(self._stack) < _MOST_STACK_LINES:
                    self._stack.append(line[:_LONGEST_STACK_LINE].decode(errors="replace"))
        if len(self._answers.rest) > _LONGEST_ANSWER:
            self.close(grace_s=0)
            raise NotMeasured(Status.ERROR, "the worker flooded the pipe of its answers")
        return not self._answers.closed

    def time_out(self, cause: str, remedy: str = "") -> NotMeasured:
        """End it, and say where it was."""
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._process.pid, WHERE_SIGNAL)
        deadline = time.monotonic() + 1
        while self._read(0.2) and time.monotonic() < deadline:
            pass
        self.close(grace_s=0.5)
        return self._lost(Status.TIMEOUT, cause, remedy)

    def _lost(self, status: Status, cause: str, remedy: str = "") -> NotMeasured:
        found = (re.match(r'\s+File "(.*)", line (\d+) in (.*)', line) for line in self._stack)
        stack = [f"{os.path.basename(m[1])}:{m[2]} in {m[3]}" for m in found if m]
        where = f", at {stack[0]}" if stack else ""
        note = f"{cause} during {self._phase}{where}{remedy}"
        fields: dict[str, object] = {"stack": stack} if stack else {}
        if status is Status.ERROR and is_crash(self._process.returncode):
            return Crashed(note, fields, self._entered)
        return NotMeasured(status, note, fields)
