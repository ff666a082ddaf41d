"""Exiting cleanly when told to stop. Only entry points install the handlers."""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
CLOSING_S = 10  # how long an accelerator may take to close before its worker is killed


class Stopped(BaseException):
    """A signal arrived, or the reader went away. `status` is what a shell would report."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


def raise_on_stop_signals() -> None:
    def stop(number: int, _: FrameType | None) -> None:
        for other in STOP_SIGNALS:  # a second Ctrl-C must not cut the clean-up short
            signal.signal(other, lambda *_: None)  # SIG_IGN would complain of one that is pending
        raise Stopped(number)

    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, stop)


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
