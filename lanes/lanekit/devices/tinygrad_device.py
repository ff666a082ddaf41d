"""tinygrad tensors under TinyJit. All use of tinygrad's private API is in the tinygrad_* files."""

from __future__ import annotations

import contextlib
import io
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Any

from lanekit.devices.base import Device
from lanekit.devices.tinygrad_setup import helpers, open_device, tinygrad
from lanekit.lazy import Array, np


class TinygradDevice(Device):
    requires = ("tinygrad",)
    install = "pip install tinygrad numpy ziglang"

    asynchronous = True
    has_timer = True
    priming_calls = 1  # TinyJit runs the first call, captures the second and replays the rest

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--beam", type=int, metavar="N", help="search for faster kernels, with a beam of N"
        )

    @classmethod
    def default_timeout_s(cls, options: Namespace) -> float:
        return 900.0 if options.beam or os.environ.get("BEAM", "0") != "0" else 60.0

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        self.runtime, self.info, self._gpu = open_device(options)
        self.synchronize = self.runtime.synchronize  # type: ignore[method-assign]
        if getattr(helpers, "ALLOW_TF32", False):
            self.math = "tf32"
        self._used_bytes = 0

    def upload(self, host: Array, dtype: str) -> Any:
        types = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
        element = getattr(tinygrad.dtypes, types[dtype])
        tensor = tinygrad.Tensor.empty(host.shape, dtype=element, device=self.runtime.device)
        return self.refill(tensor, host)

    def refill(self, buffer: Any, host: Array) -> Any:
        target = buffer.uop.base.buffer.ensure_allocated()
        data = memoryview(np.require(host, requirements="CW").reshape(-1).view(np.uint8))  # type: ignore[arg-type]
        if len(data) == target.nbytes:  # a view of a larger buffer cannot be written alone
            self.synchronize()
            target.allocator._copyin(target._buf, data)
            self.synchronize()
        return buffer

    def download(self, buffer: Any) -> Array:
        if buffer.dtype == tinygrad.dtypes.bfloat16:
            buffer = buffer.bitcast(tinygrad.dtypes.uint16)
        return np.array(buffer.numpy())

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        def realized(*inputs: Any) -> Any:
            buffers = [tensor.uop.base for tensor in inputs]
            output = function(*inputs)
            if output is None or inputs[-1].uop.base is not buffers[-1]:  # it assigned to `out`
                return inputs[-1].realize()
            if type(output) is not tinygrad.Tensor:
                raise TypeError(f"the kernel returned {type(output).__name__}, not a Tensor")
            # A view or a constant would leave its work to whoever reads it.
            if output.uop.base in buffers or output.uop.base.op.name == "CONST":
                output = output.clone()
            return output.contiguous().realize()

        jit: Callable[..., Any] = tinygrad.TinyJit(realized)
        if helpers.getenv("HCQ2"):  # it compiles timestamps in only while profiling
            with helpers.Context(PROFILE=1):
                for _ in range(2):
                    jit(*arguments)
        return jit

    def device_time_ns(self, call: Callable[[], object]) -> int | None:
        counters = tinygrad.GlobalCounters
        counters.reset()
        with helpers.Context(DEBUG=2), contextlib.redirect_stdout(io.StringIO()):
            call()
        self.synchronize()
        return round(counters.time_sum_s * 1e9) or None

    def launches(self, call: Callable[[], object]) -> int | None:
        tinygrad.GlobalCounters.reset()
        with helpers.Context(DEBUG=0):
            call()
        return int(tinygrad.GlobalCounters.kernel_count)

    def address(self, buffer: Any) -> int | None:
        return id(buffer.uop.base.buffer)

    def reset_peak_memory(self) -> None:
        super().reset_peak_memory()
        self._used_bytes = tinygrad.GlobalCounters.mem_used

    def peak_memory_bytes(self) -> int | None:
        if self.info.type == "cpu":
            return super().peak_memory_bytes()
        return max(
            0, int(tinygrad.GlobalCounters.mem_used) - self._used_bytes
        )  # the JIT holds it all

    def throttling(self) -> list[str]:
        return self._gpu.throttling() if self._gpu else []

    def release(self) -> None:
        getattr(self.runtime.allocator, "free_cache", lambda: None)()
