"""How a worker process ends: at once, or in order so that its device is left as it was found."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from lanekit.host.signals import CLOSING_S, STOP_SIGNALS, raise_on_stop_signals

_PR_SET_PDEATHSIG = 1  # linux/prctl.h


class Shutdown:
    """A driver that is killed outright cannot stop its workers, so they must notice."""

    def __init__(self, parent: int) -> None:
        self._in_order = False  # its libraries' exit handlers are to run
        self._parent = parent
        _on_parents_death(signal.SIGKILL)
        if sys.platform != "linux":
            threading.Thread(target=self._watch_parent, daemon=True).start()
        elif os.getppid() == 1 != parent:
            os._exit(1)

    def begin_orderly(self) -> None:
        """Exit in order, even on a signal or the driver's death. The janitor ends a hung worker."""
        self._in_order = True
        self._handlers = [signal.getsignal(number) for number in STOP_SIGNALS]
        raise_on_stop_signals()
        _on_parents_death(signal.SIGTERM)

    def end_orderly(self) -> None:
        self._in_order = False
        _on_parents_death(signal.SIGKILL)
        for number, handler in zip(STOP_SIGNALS, self._handlers):
            signal.signal(number, handler)

    def ignore_signals(self) -> None:
        """A signal that came with the last request must not interrupt the device's close."""
        for number in STOP_SIGNALS if self._in_order else (signal.SIGINT,):
            signal.signal(number, lambda *_: None)

    def exit(self, status: int) -> NoReturn:
        if self._in_order:
            for number in STOP_SIGNALS:  # Python drops its handlers before C++ destructors run
                signal.signal(number, signal.SIG_IGN)
            sys.exit(status)
        # Exit without waiting for the threads and pools that a framework may have left.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        ctypes.CDLL(None).fflush(None)
        os._exit(status)

    def _watch_parent(self) -> None:
        while os.getppid() == self._parent:
            time.sleep(1)
        if self._in_order:
            os.killpg(0, signal.SIGTERM)
            time.sleep(CLOSING_S)
        os.killpg(0, signal.SIGKILL)


def _on_parents_death(number: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
