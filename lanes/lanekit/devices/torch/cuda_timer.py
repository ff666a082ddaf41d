"""CUDA events and graphs, for CUDA and ROCm builds of PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any


class TorchStream:
    """The current stream, for the gated timer."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._start, self._end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)

    def spin(self, cycles: int) -> None:
        self._cuda._sleep(cycles)

    def record_start(self) -> None:
        self._start.record()

    def record_end(self) -> None:
        self._end.record()

    def has_started(self) -> bool:
        return bool(self._start.query())

    def elapsed_ms(self) -> float:
        self._cuda.synchronize()
        return float(self._start.elapsed_time(self._end))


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
