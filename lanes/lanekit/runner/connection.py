"""The agent's line to the desk, over stdin and stdout."""

from __future__ import annotations

import json
import os
import select
import signal
import time

from lanekit.host.console import hold_stdout
from lanekit.host.pipes import Lines, Message
from lanekit.host.signals import Stopped

MARK = b"@versus "  # tells messages from a login banner
BEAT_S = 1.0


class Desk:
    """Every wait goes through `tick`, which raises Stopped once the desk is gone or silent."""

    def __init__(self) -> None:
        self._out = hold_stdout()
        self._in = Lines(0)
        self._heard = self._sent = time.monotonic()
        self.stall_s: float | None = None

    def first_message(self) -> Message:
        while not self._in.closed:
            if lines := self._in.read():
                self._heard = time.monotonic()
                message: Message = json.loads(lines[0])
                return message
        raise Stopped(signal.SIGHUP)

    def send(self, **message: object) -> None:
        data = memoryview(b"\n" + MARK + json.dumps(message).encode() + b"\n")
        while data:  # in pieces that cannot block, for a frozen connection takes nothing
            if select.select([], [self._out], [], 0.25)[1]:
                try:
                    data = data[os.write(self._out, data[: select.PIPE_BUF]) :]
                except (BrokenPipeError, ConnectionResetError):
                    raise Stopped(signal.SIGPIPE) from None
            else:
                self._listen()
        self._sent = time.monotonic()

    def tick(self) -> None:
        self._listen()
        if self.stall_s and time.monotonic() - self._sent > BEAT_S:
            self.send()

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.tick()
            time.sleep(min(left, 0.25))

    def _listen(self) -> None:
        if select.select([0], [], [], 0)[0]:
            self._in.read()
            self._heard = time.monotonic()
        if self._in.closed or (self.stall_s and time.monotonic() - self._heard > self.stall_s):
            raise Stopped(signal.SIGHUP)
