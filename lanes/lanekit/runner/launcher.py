"""Starts a lane's workers: the first from nothing, and the others from a warm parent."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from lanekit.host.cpu import usable_cores
from lanekit.host.janitor import Janitor
from lanekit.host.pipes import PARENT_VARIABLE, WORKER_VARIABLE, Lines
from lanekit.host.programs import Process, signal_group
from lanekit.host.relay import Relay
from lanekit.model.redaction import secrets_of_process
from lanekit.model.wire import Message, from_wire, to_wire
from lanekit.model.worker_messages import Exited, Fork, Forked, Reap, Warm, Warmed
from lanekit.runner.spawning import OPEN_TIMEOUT_S, POLL_S, spawn

_MOST_AHEAD = 4  # parents that import side by side
_ANSWER_S, _ENDING_S = 30.0, 5.0


class _Parent:
    """A driver's handle on a warm parent. One that is lost takes its workers with it."""

    def __init__(self, launcher: "Launcher", warm: Warm) -> None:
        self._socket, theirs = socket.socketpair()
        self._lines, self._lock = Lines(self._socket.fileno()), threading.Lock()
        self._launcher, self._has_keeper = launcher, warm.ends_strays
        with theirs:
            variable = {PARENT_VARIABLE: str(theirs.fileno())}
            self.process, self._relay = launcher.spawned(variable, [theirs.fileno()])
        with contextlib.suppress(OSError):
            self._socket.sendall(to_wire(warm))
        self._is_warm = self.forks = self.is_lost = False
        self.workers: set[int] = set()

    def wait_until_warm(self, tick: Callable[[], None]) -> None:
        if not self._is_warm:
            answer = self._answer(OPEN_TIMEOUT_S, tick)
            self.forks = isinstance(answer, Warmed) and answer.forks
            self._is_warm = True

    def ask(self, request: Fork | Reap, fds: Sequence[int] = ()) -> Message | None:
        with self._lock:
            if self.is_lost:
                return None
            try:
                socket.send_fds(self._socket, [to_wire(request)], fds)
            except OSError:
                self.is_lost = True
            answer = self._answer(_ANSWER_S, lambda: None)
            self._launcher.lost_parents += self.is_lost
            return answer

    def close(self, hands_over: bool = False) -> None:
        """With `hands_over`, its process has become a worker, and goes on."""
        self._socket.close()
        if not hands_over:
            if self.forks and self._has_keeper:  # which first ends what the workers have left
                signal_group(self.process, signal.SIGTERM)
                self._relay.wait_for(self.process, _ENDING_S)
            signal_group(self.process, signal.SIGKILL)
            self._launcher.janitor.forget(self.process.pid)
            self.process.wait()
        self._relay.close()

    def _answer(self, limit_s: float, tick: Callable[[], None]) -> Message | None:
        deadline, was_lost, self.is_lost = time.monotonic() + limit_s, self.is_lost, True
        with contextlib.suppress(ConnectionError):
            while not (was_lost or self._lines.closed) and time.monotonic() < deadline:
                tick()
                if self._relay.wait(POLL_S, self._lines.fd) and (lines := self._lines.read()):
                    self.is_lost = False
                    return from_wire(lines[0])
        return None


class _Fork:
    """A worker whose parent must be asked how it ended."""

    def __init__(self, pid: int, parent: _Parent) -> None:
        self.pid, self._parent = pid, parent
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            answer = self._parent.ask(Reap(self.pid))
            self.returncode = answer.status if isinstance(answer, Exited) else -signal.SIGKILL
        return self.returncode

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a worker", timeout)
            time.sleep(0.002)
        return status


@dataclass(eq=False)
class Launcher:
    """Until it has `warm`, each worker is a program of its own. Threads may share it."""

    command: Sequence[str]
    environment: Mapping[str, str]
    janitor: Janitor
    cores: Sequence[int] | None = None
    warm: Warm | None = None
    is_quiet: bool = False  # the end of a worker's output is kept, and none is shown
    forks: bool = field(default=True, init=False)  # as far as is known
    lost_parents: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._ready: list[_Parent] = []  # the first starts the next worker
        self._retired: list[_Parent] = []  # they still have workers
        self._lock = threading.RLock()

    def spawned(
        self, variables: Mapping[str, str], fds: Sequence[int]
    ) -> tuple[subprocess.Popen[bytes], Relay]:
        environment = {**self.environment, **variables}
        return spawn(self.command, environment, self.cores, self.janitor, fds, self.is_quiet)

    def begin_warming(self, count: int = 1) -> int:
        """Never while something is timed. Call `finish_warming` before anything is.

        If it has no parent left, so many import side by side, or as many as suit if none can fork.
        Return how many it has started.
        """
        with self._lock:
            if self._ready and self._ready[0].is_lost:
                self.renew()
            if self._ready or not self.warm:
                return 0
            for _ in range(min(count if self.forks else usable_cores(), _MOST_AHEAD)):
                self._ready.append(_Parent(self, self.warm))
            return len(self._ready)

    def finish_warming(self, tick: Callable[[], None]) -> None:
        with self._lock:
            for parent in self._ready:
                parent.wait_until_warm(tick)
                self.forks = parent.forks

    def start(
        self, requests: int, answers: int, tick: Callable[[], None], variables: dict[str, str]
    ) -> tuple[Process, Relay]:
        """A worker on these ends of its pipes, in a group of its own that the janitor watches."""
        with self._lock:
            for _ in range(2):  # a parent may have been lost since its last worker
                self.begin_warming()
                self.finish_warming(tick)
                if self._ready and (started := self._from_parent(requests, answers, variables)):
                    return started
            self.renew()  # whatever is wrong, a program of its own can say so
        channel = f"{requests},{answers},{os.getpid()},{time.time_ns()}"
        return self.spawned({**variables, WORKER_VARIABLE: channel}, [requests, answers])

    def forget(self, worker: Process) -> None:
        """For one that has ended."""
        self.janitor.forget(worker.pid)
        with self._lock:
            for parent in (*self._ready, *self._retired):
                parent.workers.discard(worker.pid)
            self._close_retired()

    def renew(self) -> None:
        """Later workers get another parent, and so another layout of memory."""
        with self._lock:
            if self._ready and (self._ready[0].forks or self._ready[0].is_lost):
                self._retired.append(self._ready.pop(0))
            self._close_retired()

    def close(self) -> None:
        with self._lock:
            while parents := self._ready or self._retired:
                parents.pop().close()

    def _from_parent(
        self, requests: int, answers: int, variables: dict[str, str]
    ) -> tuple[Process, Relay] | None:
        parent = self._ready[0]
        relay = Relay(secrets_of_process(self.environment, self.command), self.is_quiet)
        request = Fork(list(self.cores) if self.cores else None, time.time_ns(), variables)
        try:
            forked = parent.ask(request, [requests, answers, relay.fd, relay.source])
        finally:
            os.close(relay.fd)
        if not isinstance(forked, Forked):
            relay.close()
            return None
        if not parent.forks:
            self._ready.pop(0).close(hands_over=True)
            return parent.process, relay
        self.janitor.watch(forked.pid)
        parent.workers.add(forked.pid)
        return _Fork(forked.pid, parent), relay

    def _close_retired(self) -> None:
        for parent in [parent for parent in self._retired if not parent.workers]:
            self._retired.remove(parent)
            parent.close()
