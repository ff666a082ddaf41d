"""Passing on to stderr what a child prints, less its secrets."""

import contextlib
import os
import select
import subprocess
import time
import tty

from lanekit.host.pipes import ready
from lanekit.host.programs import Process
from lanekit.model.scrubbing import Secrets

_LONGEST_HELD = 1 << 20  # of a line that has not ended
_MOST_KEPT = 1 << 14
_LOOK_S = 0.05


class Relay:
    """The child writes to `fd`. It is read only during a wait, so the driver needs no thread."""

    def __init__(self, secrets: Secrets, is_quiet: bool = False) -> None:
        """If it `is_quiet`, it passes nothing on, and only keeps the last of it."""
        self._is_quiet, self._last = is_quiet, b""
        self._secrets, self._held, self._unsent, self._ended = secrets, b"", b"", False
        # A program buffers what it prints to a pipe, and a crash would lose that.
        self.source, self.fd = os.openpty() if os.isatty(2) and not is_quiet else os.pipe()
        if os.isatty(self.fd):
            tty.setraw(self.fd)

    @property
    def last_lines(self) -> list[str]:
        return self._secrets.from_text(self._last.decode(errors="replace")).splitlines()

    def wait(self, seconds: float, fd: int | None = None) -> bool:
        """Return whether `fd` can be read. What the child printed before that comes first."""
        deadline, watched = time.monotonic() + seconds, [] if fd is None else [fd]
        while True:
            left_s = max(0.0, deadline - time.monotonic())
            sources = [] if self._unsent or self._ended else [self.source]
            sinks = [2] if self._unsent else []  # a frozen connection must not block the driver
            found = ready(watched + sources, sinks, left_s)
            if sinks and 2 in found:
                self._write()
            elif self.source in found:
                self._read()
            else:
                return fd in found
            if not left_s or (self._ended and not self._unsent and fd is None):
                return fd in found

    def wait_for(self, process: Process, seconds: float) -> bool:
        """Return whether it has ended."""
        deadline = time.monotonic() + seconds
        while process.poll() is None and (left_s := deadline - time.monotonic()) > 0:
            if self._ended and not self._unsent:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(left_s)
            else:
                self.wait(min(left_s, _LOOK_S))
        return process.returncode is not None

    def close(self) -> None:
        """After the child has ended. One of its own children may still hold the pipe."""
        try:
            if not (self._ended and not self._unsent):
                self.wait(_LOOK_S)
            self._pass_on(len(self._held))
            while self._unsent and ready([], [2], 1):
                self._write()
        finally:
            os.close(self.source)

    def _read(self) -> None:
        try:
            data = os.read(self.source, 1 << 16)
        except OSError:  # which is how a terminal ends
            data = b""
        self._ended = not data
        if self._is_quiet:
            self._last = (self._last + data)[-_MOST_KEPT:]
            return
        self._held += data
        if self._ended or len(self._held) > _LONGEST_HELD:
            self._pass_on(len(self._held))
        else:
            self._pass_on(max(map(self._held.rfind, (b"\n", b"\r"))) + 1)

    def _pass_on(self, count: int) -> None:
        text, self._held = os.fsdecode(self._held[:count]), self._held[count:]
        self._unsent += os.fsencode(self._secrets.from_text(text))

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(2, self._unsent[: select.PIPE_BUF]) :]
        except OSError:  # a closed stderr is no reason to lose rows
            self._unsent = b""
