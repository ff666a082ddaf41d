"""Kernel times from tinygrad's runtime."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass

from lanekit.devices.tinygrad.setup import helpers, tinygrad


@dataclass(frozen=True)
class DebugTimer:
    """Under DEBUG=2, tinygrad waits for each kernel and adds up their times."""

    synchronize: Callable[[], None]

    def time_ns(self, call: Callable[[], object]) -> int | None:
        counters = tinygrad.GlobalCounters
        counters.reset()
        with helpers.Context(DEBUG=2), contextlib.redirect_stdout(io.StringIO()):
            call()
        self.synchronize()
        return round(counters.time_sum_s * 1e9) or None


class LaunchTimer:
    """A program that is launched with `wait` returns its time, which the launch leaves here."""

    def __init__(self) -> None:
        self.wait = False
        self.seconds: float | None = None

    def time_ns(self, call: Callable[[], object]) -> int | None:
        self.wait = True
        try:
            call()
        finally:
            self.wait = False
        return round((self.seconds or 0) * 1e9) or None
