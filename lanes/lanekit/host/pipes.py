"""The two ends of a worker's pipes: one JSON object a line, each way.

The driver sends `prepare`, `turn` and `finish` requests. The worker first says hello, then
answers each request once, and may send `phase` notices meanwhile. Lines that are not JSON are
Python stacks, which faulthandler writes when the worker crashes or is asked where it is.
"""

from __future__ import annotations

import json
import os
import signal
from typing import Any

WORKER_VARIABLE = "VERSUS_WORKER"  # "READ_FD,WRITE_FD,PARENT_PID,STARTED_NS"
FILES_VARIABLE = "VERSUS_FILES"  # under `versus run`, the folder that comes back with the rows
# Asks a worker for its stack. LLVM, which many runtimes load, takes SIGUSR1 and SIGUSR2 for itself.
WHERE_SIGNAL = signal.SIGURG
Message = dict[str, Any]


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def send(fd: int, message: Message) -> None:
    write_all(fd, json.dumps(message).encode() + b"\n")


class Lines:
    """Whole lines from a pipe. A last line that was cut short is never returned."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.closed = False
        self.rest = bytearray()

    def read(self) -> list[bytes]:
        """One read's worth, which blocks only if nothing has arrived."""
        data = os.read(self.fd, 1 << 16)
        self.closed = not data
        self.rest += data
        if b"\n" not in data:
            return []
        *lines, rest = bytes(self.rest).split(b"\n")
        self.rest = bytearray(rest)
        return lines
