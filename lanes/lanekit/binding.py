"""One kernel bound to buffers that the kit owns: the very callable that is checked and timed."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from lanekit.devices.base import Device
from lanekit.errors import WrongResult
from lanekit.kernel import Kernel
from lanekit.kinds.kind import Shape
from lanekit.layout import Layout
from lanekit.lazy import Array, np
from lanekit.precision import STORAGE, decode, encode
from lanekit.workload import Workload

# Names what the worker does next, and whether `--timeout` applies to it.
Announce = Callable[[str, bool], None]


def same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return bool(np.array_equal(a.reshape(-1).view(bits), b.reshape(-1).view(bits)))


class Binding:
    def __init__(
        self, workload: Workload, kernel: Kernel, device: Device, announce: Announce
    ) -> None:
        self.workload, self.kernel, self.device, self.announce = workload, kernel, device, announce
        shapes = {**workload.input_shapes, "out": workload.output_shape}
        if unknown := set(kernel.layout) - set(shapes):
            raise ValueError(f"layout names {sorted(unknown)}; the operands are {list(shapes)}")
        self.layouts = {n: Layout(n, shape, kernel.layout.get(n)) for n, shape in shapes.items()}
        self.function: Callable[..., Any] = kernel.function
        self.arguments: list[Any] = []
        self.last_call_ns = 0

    def start(self, inputs: Sequence[Array]) -> tuple[Any, int]:
        """Upload and compile. Return the first output of the final callable, and the wait for it."""
        dtype = self.workload.dtype
        self.announce("upload", True)
        self.arguments = [self.device.upload(host, dtype) for host in self._laid_out(inputs)]
        if self.kernel.out:
            self.arguments.append(self.device.upload(self._nans(self.layouts["out"].shape), dtype))
        self._synchronize()
        self.announce("the first call", True)
        began = time.perf_counter_ns()
        self.function = self.device.bind(self.kernel.function, self.arguments)
        output = self.call("the first call")
        first_call_ns = time.perf_counter_ns() - began
        for _ in range(self.device.priming_calls):
            output = self.call("compiling")
        if self.device.priming_calls:  # what earlier calls left there must not count
            self.poison(output)
            self.fill(inputs)
            output = self.call("compiling")
        return output, first_call_ns

    def call(self, phase: str) -> Any:
        self.announce(phase, True)
        began = time.perf_counter_ns()
        output = self.function(*self.arguments)
        self._synchronize()
        self.last_call_ns = time.perf_counter_ns() - began
        return self.arguments[-1] if self.kernel.out else output

    def fill(self, inputs: Sequence[Array]) -> None:
        self.announce("upload", True)
        for index, host in enumerate(self._laid_out(inputs)):
            self.arguments[index] = self.device.refill(self.arguments[index], host)
        self._synchronize()

    def read(self, output: Any) -> Array:
        """A copy of `output` as float32 in the kind's layout, once its shape and dtype are right."""
        self.announce("download", True)
        stored, layout = self.device.download(output), self.layouts["out"]
        self.announce("verifying", False)
        dtype = self.workload.dtype
        if stored.dtype != STORAGE[dtype]:
            expected = "bf16 (in NumPy, uint16 bits)" if dtype == "bf16" else STORAGE[dtype]
            raise WrongResult(f"the output's dtype is {stored.dtype}, expected {expected}")
        if stored.shape != layout.shape and (stored.shape, layout.shape) != ((1,), ()):
            raise WrongResult(f"the output's shape is {stored.shape}, expected {layout.shape}")
        return layout.undo(decode(stored, dtype))

    def check_inputs(self, inputs: Sequence[Array]) -> None:
        self.announce("download", True)
        for name, host, buffer in zip(self.layouts, self._laid_out(inputs), self.arguments):
            now = self.device.download(buffer)
            if now.shape != host.shape or now.dtype != host.dtype or not same_bits(now, host):
                raise WrongResult(f"the kernel changed its input {name!r}; write to another buffer")

    def poison(self, output: Any) -> None:
        """Fill `output` with NaN. It may be a view of an input, so refill those afterwards."""
        self.announce("upload", True)
        poisoned = self.device.refill(output, self._nans(self.layouts["out"].shape))
        if self.kernel.out:
            self.arguments[-1] = poisoned

    def _laid_out(self, inputs: Sequence[Array]) -> list[Array]:
        dtype = self.workload.dtype
        return [layout.apply(encode(x, dtype)) for layout, x in zip(self.layouts.values(), inputs)]

    def _nans(self, shape: Shape) -> Array:
        return np.full(shape, encode(np.array(np.nan), self.workload.dtype))

    def _synchronize(self) -> None:
        if self.device.asynchronous:
            self.device.synchronize()
