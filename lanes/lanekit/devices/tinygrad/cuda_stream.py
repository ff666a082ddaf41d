"""The stream of tinygrad's CUDA device, for the gated timer."""

import contextlib
import ctypes
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from lanekit.devices.gated_timer import GatedTimer
from lanekit.model.lazy import deferred

_OPS = "tinygrad.runtime.ops_cuda"
ops = deferred(_OPS)

GATE = b"""
.version 6.3
.target sm_50
.address_size 64

.visible .entry gate(.param .u64 cycles_)
{
    .reg .u64 %cycles, %began, %spent;
    .reg .pred %shut;
    ld.param.u64 %cycles, [cycles_];
    mov.u64 %began, %clock64;
spin:
    mov.u64 %spent, %clock64;
    sub.u64 %spent, %spent, %began;
    setp.lt.u64 %shut, %spent, %cycles;
    @%shut bra spin;
    ret;
}
"""
_NOT_READY = 600  # CUDA_ERROR_NOT_READY


class CudaStream:
    """tinygrad launches on the default stream of a context of its own."""

    def __init__(self, device: Any) -> None:
        self._device, self._cuda = device, ops.cuda
        self._start, self._end = self._cuda.CUevent(), self._cuda.CUevent()
        for event in (self._start, self._end):
            self._call("cuEventCreate", ctypes.byref(event), 0)
        self.has_started()  # fail now if the driver cannot query events
        module, self._gate = self._cuda.CUmodule(), self._cuda.CUfunction()
        self._call("cuModuleLoadData", ctypes.byref(module), GATE)
        self._call("cuModuleGetFunction", ctypes.byref(self._gate), module, b"gate")

    def spin(self, cycles: int) -> None:
        argument, one_thread = ctypes.c_uint64(cycles), (1,) * 6
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
        self._call("cuLaunchKernel", self._gate, *one_thread, 0, None, arguments, None)

    def record_start(self) -> None:
        self._call("cuEventRecord", self._start, None)

    def record_end(self) -> None:
        self._call("cuEventRecord", self._end, None)

    def has_started(self) -> bool:
        return bool(self._cuda.cuEventQuery(self._start) != _NOT_READY)

    def elapsed_ms(self) -> float:
        self._device.synchronize()
        elapsed = ctypes.c_float()
        self._call("cuEventElapsedTime", ctypes.byref(elapsed), self._start, self._end)
        return elapsed.value

    def _call(self, name: str, *arguments: object) -> None:
        ops.check(self._cuda.cuCtxSetCurrent(self._device.context))  # a transfer changes it
        ops.check(getattr(self._cuda, name)(*arguments))


@contextlib.contextmanager
def each_launch_timed_by(timer: GatedTimer) -> Iterator[None]:
    """Replace tinygrad's event timing, which also counts the time Python takes to launch."""

    def seconds(launch: Callable[[], object], enable: bool = False) -> object:
        return (timer.time_ns(launch) or 0) / 1e9 if enable else launch()

    module: Any = importlib.import_module(_OPS)
    original, module.cu_time_execution = module.cu_time_execution, seconds
    try:
        yield
    finally:
        module.cu_time_execution = original
