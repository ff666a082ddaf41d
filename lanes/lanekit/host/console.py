"""Stdout as a channel for whole lines only, and stderr for people."""

import contextlib
import ctypes
import errno
import os
import select
import signal
import sys
from collections.abc import Iterator

from lanekit.host.pipes import write_all
from lanekit.host.signals import Stopped, signals_held
from lanekit.model.errors import EXIT_FAILED
from lanekit.model.redaction import known_secrets
from lanekit.model.text import plain


def describe_os_error(error: OSError) -> str:
    cause = "it is closed" if error.errno == errno.EBADF else error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


@contextlib.contextmanager
def writing_to(path: object) -> Iterator[None]:
    """Add `path` to an OSError, since a failed write does not say which file it was."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_stdout(text: str) -> None:
    with writing_to("stdout"):
        write_all(1, text.encode(errors="backslashreplace"))


def _fill_closed_streams() -> None:
    """Stop the next opened file from taking a closed stream's number. Stdout stays unwritable."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            fd = os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY)
            os.set_inheritable(fd, True)
            setattr(sys, name, open(fd, mode, closefd=False))  # noqa: SIM115


@contextlib.contextmanager
def standard_streams(program: str) -> Iterator[None]:
    """For an entry point: a stdout that is closed, full or no longer read ends it in one line."""
    _fill_closed_streams()
    try:
        try:
            yield
        finally:
            with writing_to("stdout"):
                sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits
        if isinstance(error, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        say(f"{program}: {describe_os_error(error)}")
        sys.exit(EXIT_FAILED)


class _Held:
    fd: int | None = None


def hold_stdout() -> int:
    """Send all later prints, from Python or C, to stderr. Return the real stdout."""
    if _Held.fd is None:
        _fill_closed_streams()
        _Held.fd = os.dup(1)
        os.dup2(2, 1)
    return _Held.fd


def release_stdout() -> None:
    if _Held.fd is not None:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(_Held.fd, 1)
        os.close(_Held.fd)
        _Held.fd = None


class Output:
    """Takes stdout for itself. Anything else printed in this process goes to stderr."""

    def __init__(self) -> None:
        self._fd = hold_stdout()
        self._poll = select.poll()
        self._poll.register(self._fd, 0)

    def write(self, lines: bytes) -> None:
        try:
            with signals_held(), writing_to("stdout"):
                write_all(self._fd, lines)
        except BrokenPipeError:
            raise Stopped(signal.SIGPIPE) from None

    def check_reader(self) -> None:
        """Notice a closed pipe now, and not after the next long workload."""
        if any(event & (select.POLLERR | select.POLLHUP) for _, event in self._poll.poll(0)):
            raise Stopped(signal.SIGPIPE)


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed stderr is no reason to lose rows
        os.write(2, plain(known_secrets().from_text(message)).encode() + b"\n")
