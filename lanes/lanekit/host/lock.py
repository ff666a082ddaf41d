"""One measurement at a time on a machine."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from lanekit.host.console import say

# Set while the lock is held, so that code which a measurement runs does not wait for the lock.
HELD_VARIABLE = "VERSUS_MEASURING"
_POLL_S = 0.05


class MachineLock:
    """An advisory lock that all users share. The system drops it when its holder dies."""

    def __init__(self) -> None:
        # Not TMPDIR, which differs between users and batch jobs.
        path = os.environ.get("VERSUS_LOCK") or "/tmp/accy-versus.lock"
        self._fd: int | None = None
        for flags in (os.O_RDWR, os.O_RDWR | os.O_CREAT | os.O_EXCL, os.O_RDWR, os.O_RDONLY):
            try:
                self._fd = os.open(path, flags | os.O_NOFOLLOW)
                if flags & os.O_CREAT:
                    os.fchmod(self._fd, 0o666)
                return
            except OSError:
                continue

    def acquire(self, owner: str) -> bool:
        """Take the lock if it is free. Where there can be no lock, the machine counts as free."""
        if self._fd is None:
            return True
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(self._fd, owner.encode().ljust(120)[:120], 0)
        except BlockingIOError:
            return False
        except OSError:
            pass
        return True

    def release(self) -> None:
        if self._fd is not None:
            with contextlib.suppress(OSError):
                fcntl.flock(self._fd, fcntl.LOCK_UN)

    def close(self) -> None:
        self.release()  # a forked child may hold the file open
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def owner(self) -> str:
        text = os.pread(self._fd, 120, 0).decode(errors="replace") if self._fd is not None else ""
        return "".join(filter(str.isprintable, text)).strip()


@contextlib.contextmanager
def machine_held(owner: str) -> Iterator[None]:
    """Wait for the machine, and keep it. Callers' threads must already exclude each other."""
    if HELD_VARIABLE in os.environ:
        yield
        return
    with contextlib.closing(MachineLock()) as lock:
        if not lock.acquire(owner):
            say(f"versus: waiting for {lock.owner() or 'another measurement'} to end")
            while not lock.acquire(owner):
                time.sleep(_POLL_S)
        try:
            os.environ[HELD_VARIABLE] = "1"
            yield
        finally:
            os.environ.pop(HELD_VARIABLE, None)
