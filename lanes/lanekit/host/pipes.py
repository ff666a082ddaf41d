"""The two ends of a worker's pipes: one message a line, each way.

Lines that are not JSON are Python stacks, which faulthandler writes when the worker crashes or
is asked where it is.
"""

import os
import select
import signal
import sys

from lanekit.model.wire import Message, to_wire

WORKER_VARIABLE = "VERSUS_WORKER"  # "READ_FD,WRITE_FD,PARENT_PID,STARTED_NS"
PARENT_VARIABLE = "VERSUS_PARENT"  # the socket on which a warm parent takes its requests
FILES_VARIABLE = "VERSUS_FILES"  # under `versus run`, the folder that comes back with the rows
# Asks a worker for its stack. LLVM, which many runtimes load, takes SIGUSR1 and SIGUSR2 for itself.
WHERE_SIGNAL = signal.SIGURG


def ready(readers: list[int], writers: list[int], wait_s: float) -> set[int]:
    """A caller's process may have too many files open for `select`. macOS polls no terminal."""
    if sys.platform == "darwin":
        return {fd for fds in select.select(readers, writers, [], wait_s) for fd in fds}
    poll = select.poll()
    for fds, event in ((readers, select.POLLIN), (writers, select.POLLOUT)):
        for fd in fds:
            poll.register(fd, event)
    return {fd for fd, _ in poll.poll(wait_s * 1000)}


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def send(fd: int, message: Message) -> None:
    write_all(fd, to_wire(message))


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
