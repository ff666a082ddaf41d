"""Ctrl-Z. Workers have process groups of their own, so the terminal does not stop them."""

from __future__ import annotations

import os
import signal


class Suspended(Exception):
    """The driver is to end its workers, give up the machine, and then call `Suspension.stop`."""


class Suspension:
    """While it is entered, Ctrl-Z takes effect only where the driver calls `check`."""

    def __init__(self) -> None:
        self._asked = False

    def __enter__(self) -> Suspension:
        self._before = {n: signal.getsignal(n) for n in (signal.SIGTSTP, signal.SIGCONT)}
        if self._before[signal.SIGTSTP] != signal.SIG_IGN:
            for number in self._before:
                signal.signal(number, self._note)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self.stop()
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self._asked:
            raise Suspended

    def stop(self) -> None:
        """Return once the job goes on. Under `make`, `fg` may have come already."""
        if self._asked:
            os.kill(os.getpid(), signal.SIGSTOP)
            self._asked = False

    def _note(self, number: int, _: object) -> None:
        self._asked = number == signal.SIGTSTP
