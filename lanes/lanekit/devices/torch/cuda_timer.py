"""CUDA events and graphs, for CUDA and ROCm builds of PyTorch."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lanekit.devices.gated_timer import GatedTimer

# Noise only sometimes makes a call outlast its device time, and missed work does so every time.
_TRIES = 8
_NOISE_SHARE, _NOISE_NS = 0.03, 10_000
_KNOWN_CYCLES = 1 << 16  # a kernel that is long enough for the host to have to wait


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

    def wait_for_start(self) -> None:
        self._start.synchronize()

    def hold_other_streams(self) -> bool:
        """Make all later work wait for the start event. NVIDIA's driver can, from CUDA 12.5."""
        context = ctypes.c_void_p()
        try:
            driver = ctypes.CDLL("libcuda.so.1")
            if driver.cuCtxGetCurrent(ctypes.byref(context)) or not context:
                return False
            return not driver.cuCtxWaitEvent(context, ctypes.c_void_p(self._start.cuda_event))
        except (OSError, AttributeError):
            return False

    def elapsed_ms(self) -> float:
        self._cuda.synchronize()
        return float(self._start.elapsed_time(self._end))


class CudaTimer(GatedTimer):
    """Work on another stream may run before the first event, or after the second.

    But once a call is queued and free to run, the whole GPU must be idle within its device time.
    """

    _stream: TorchStream

    def __init__(self, cuda: Any, before_retry: Callable[[], object], is_nvidia: bool) -> None:
        super().__init__(TorchStream(cuda), before_retry)
        self._cuda, self._is_nvidia = cuda, is_nvidia

    def misses_work(
        self, call: Callable[[], object], elapsed_ns: int, clock: Callable[[], int]
    ) -> bool:
        known, overheads = partial(self._stream.spin, _KNOWN_CYCLES), list[int]()
        for _ in range(_TRIES):
            allowed_ns = (1 + _NOISE_SHARE) * elapsed_ns + _NOISE_NS + 2 * min(overheads, default=0)
            self._before_retry()
            if self._until_idle_ns(call, clock) <= allowed_ns:
                return False
            self._before_retry()
            if not (again_ns := self.time_ns(call)):
                break
            elapsed_ns = max(elapsed_ns, again_ns)
            overheads.append(max(0, self._until_idle_ns(known, clock) - (self.time_ns(known) or 0)))
        return True

    def _until_idle_ns(self, call: Callable[[], object], clock: Callable[[], int]) -> int:
        stream = self._stream
        stream.spin(self._cycles)
        stream.record_start()
        if not (self._is_nvidia and stream.hold_other_streams()):
            stream.wait_for_start()  # or they would work unseen while this one spins
        call()
        stream.wait_for_start()
        began_ns = clock()
        self._cuda.synchronize()
        return clock() - began_ns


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
