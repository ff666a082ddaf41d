"""The agent's connection to `versus run`, over stdin and stdout."""

import base64
import os
import select
import signal
import time
from collections.abc import Callable
from pathlib import Path

from lanekit.host.console import hold_stdout
from lanekit.host.pipes import Lines
from lanekit.host.signals import Stopped
from lanekit.model.agent_messages import BEAT_S, MARK, FileChunk, Heartbeat, Note, Waiting
from lanekit.model.plan import Plan, Round
from lanekit.model.run_secrets import secrets_of, without_secrets
from lanekit.model.scrubbing import Secrets
from lanekit.model.wire import Message, from_wire, to_wire

_CHUNK_BYTES = 1 << 18


class Connection:
    """Every wait goes through `tick`, which raises Stopped once the far end is gone or silent."""

    def __init__(self) -> None:
        self._out = hold_stdout()
        self._in = Lines(0)
        self._heard = self._sent = time.monotonic()
        self._stall_s: float | None = None
        self._answers: list[bytes] = []
        self._secrets = Secrets(())
        self.progress: Callable[[], Message] | None = None  # sent in place of each heartbeat
        self._files: dict[Path, tuple[int, int]] = {}  # size and time, when each was sent

    def read_plan(self) -> Plan:
        while not self._in.closed:
            if lines := self._in.read():
                plan = from_wire(lines[0])
                assert isinstance(plan, Plan)
                self._heard, self._stall_s = time.monotonic(), plan.stall_s
                self._secrets = secrets_of(plan)  # only this box knows what its shell exports
                return plan
        raise Stopped(signal.SIGHUP)

    def send(self, message: Message) -> None:
        data = memoryview(b"\n" + MARK + to_wire(without_secrets(message, self._secrets)))
        while data:  # in pieces that cannot block, for a frozen connection takes nothing
            if select.select([], [self._out], [], 0.25)[1]:
                try:
                    data = data[os.write(self._out, data[: select.PIPE_BUF]) :]
                except (BrokenPipeError, ConnectionResetError):
                    raise Stopped(signal.SIGPIPE) from None
            else:
                self._listen()
        self._sent = time.monotonic()

    def send_files(self, slot: int, folder: Path) -> None:
        """Those that a contender has written or changed since the last time."""
        for path in sorted(folder.rglob("*")):
            name = str(path.relative_to(folder))
            try:
                if path.is_symlink() or not path.is_file():
                    continue
                status = path.stat()
                if self._files.get(path) != (status.st_size, status.st_mtime_ns):
                    self._files[path] = (status.st_size, status.st_mtime_ns)
                    self._send_file(slot, name, path, status.st_size)
            except OSError as error:
                self.send(Note(f"cannot send {name}: {error.strerror}"))

    def _send_file(self, slot: int, name: str, path: Path, size: int) -> None:
        """In chunks, so that memory stays small and this box does not fall silent."""
        with open(path, "rb") as file:
            for offset in range(0, max(size, 1), _CHUNK_BYTES):
                data = base64.b64encode(file.read(_CHUNK_BYTES)).decode()
                last = offset + _CHUNK_BYTES >= size
                self.send(FileChunk(slot=slot, name=name, offset=offset, base64=data, is_last=last))
                self.tick()

    def ask(self, waiting: Waiting) -> Round:
        self.send(waiting)
        while not self._answers:
            select.select([0], [], [], 0.25)
            self.tick()
        round_ = from_wire(self._answers.pop())
        assert isinstance(round_, Round)
        return round_

    def tick(self) -> None:
        self._listen()
        if (self._stall_s or self.progress) and time.monotonic() - self._sent > BEAT_S:
            self.send(self.progress() if self.progress else Heartbeat())

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.tick()
            time.sleep(min(left, 0.25))

    def _listen(self) -> None:
        if select.select([0], [], [], 0)[0]:
            self._answers += filter(None, self._in.read())
            self._heard = time.monotonic()
        if self._in.closed or (self._stall_s and time.monotonic() - self._heard > self._stall_s):
            raise Stopped(signal.SIGHUP)
