"""Device time from a stream's events, without launch gaps.

Events around a call also count the gaps in which the GPU waits for the host to launch the next
kernel. So a spinning kernel holds the stream shut until the whole call is queued behind it.
"""

from collections.abc import Callable
from typing import Protocol

from lanekit.devices.instruments import Timer

_FIRST_GATE_CYCLES = 1 << 19  # about 0.3 ms
_LAST_GATE_CYCLES = 1 << 29


class Stream(Protocol):
    """A device's queue, and two events on it."""

    def spin(self, cycles: int) -> None: ...
    def record_start(self) -> None: ...
    def record_end(self) -> None: ...
    def has_started(self) -> bool: ...

    def elapsed_ms(self) -> float:
        """Wait for all work, and return the time between the events."""


class GatedTimer(Timer):
    def __init__(self, stream: Stream, before_retry: Callable[[], object] = lambda: None) -> None:
        self._stream, self._before_retry, self._cycles = stream, before_retry, _FIRST_GATE_CYCLES

    def time_ns(self, call: Callable[[], object]) -> int | None:
        """None if the gate never holds, which means that the call itself waits for the GPU."""
        stream = self._stream
        while self._cycles <= _LAST_GATE_CYCLES:
            stream.spin(self._cycles)
            stream.record_start()
            call()
            stream.record_end()
            held, elapsed_ms = not stream.has_started(), stream.elapsed_ms()
            if held:
                return round(elapsed_ms * 1e6) or None
            self._cycles *= 2
            self._before_retry()
        self.reset()  # a rival may share this timer
        return None

    def reset(self) -> None:
        self._cycles = _FIRST_GATE_CYCLES
