"""CUDA events and graphs, for CUDA and ROCm builds of PyTorch.

Events around a call also count the gaps in which the GPU waits for the host to launch the next
kernel. So a spinning kernel holds the stream shut until the whole call is queued behind it.
"""

from collections.abc import Callable, Sequence
from typing import Any

_FIRST_GATE_CYCLES = 1 << 19  # about 0.3 ms
_LAST_GATE_CYCLES = 1 << 29


class EventTimer:
    def __init__(self, cuda: Any, before_retry: Callable[[], object] = lambda: None) -> None:
        self._cuda, self._before_retry = cuda, before_retry
        self._start, self._end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        self._cycles = _FIRST_GATE_CYCLES

    def time_ns(self, call: Callable[[], object]) -> int | None:
        """None if the gate never holds, which means that the call itself waits for the GPU."""
        while self._cycles <= _LAST_GATE_CYCLES:
            self._cuda._sleep(self._cycles)
            self._start.record()
            call()
            self._end.record()
            held = not self._start.query()
            self._cuda.synchronize()
            if held:
                return round(self._start.elapsed_time(self._end) * 1e6) or None
            self._cycles *= 2
            self._before_retry()
        return None


def graphed(
    cuda: Any, function: Callable[..., Any], arguments: Sequence[Any]
) -> Callable[..., Any]:
    """Capture one call as a CUDA graph, and return a function that replays it."""
    side = cuda.Stream()  # libraries allocate their workspaces on first use, which capture forbids
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        for _ in range(3):
            function(*arguments)
    cuda.current_stream().wait_stream(side)
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        output = function(*arguments)

    def replay(*_: Any) -> Any:
        graph.replay()
        return output

    return replay
