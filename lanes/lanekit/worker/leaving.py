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


class Leaving:
    """A driver that is killed outright cannot stop its workers, so they must notice."""

    def __init__(self, parent: int) -> None:
        self.in_order = False  # its libraries' exit handlers are to run
        self._parent = parent
        if sys.platform != "linux":
            threading.Thread(target=self._watch_parent, daemon=True).start()
        else:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() == 1 != parent:
                os._exit(1)

    def close_on_signals(self) -> None:
        """Also when the driver dies. If the worker then hangs, the janitor ends it."""
        raise_on_stop_signals()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)

    def ignore_signals(self) -> None:
        """One that came with the last request must not land inside the device's close."""
        for number in STOP_SIGNALS if self.in_order else (signal.SIGINT,):
            signal.signal(number, lambda *_: None)

    def leave(self, status: int) -> NoReturn:
        if self.in_order:
            for number in STOP_SIGNALS:  # Python drops its handlers before C++ destructors run
                signal.signal(number, signal.SIG_IGN)
            sys.exit(status)
        # Without waiting for the threads and pools that a framework may have left.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        ctypes.CDLL(None).fflush(None)
        os._exit(status)

    def _watch_parent(self) -> None:
        while os.getppid() == self._parent:
            time.sleep(1)
        if self.in_order:
            os.killpg(0, signal.SIGTERM)
            time.sleep(CLOSING_S)
        os.killpg(0, signal.SIGKILL)
