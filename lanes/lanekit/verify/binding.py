"""One kernel bound to buffers that the kit owns: the very callable that is checked and timed."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from lanekit.authoring.kernel import Kernel
from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.devices.numpy.device import HostMemory
from lanekit.host import memory
from lanekit.kinds.workload import Workload
from lanekit.model.dtypes import STORAGE, decode, encode
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.verify.layout import Layout

_MOST_FREED_BYTES = 1 << 30


def same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return bool(np.array_equal(a.reshape(-1).view(bits), b.reshape(-1).view(bits)))


class Binding:
    def __init__(self, workload: Workload, kernel: Kernel, device: Device, phases: Phases) -> None:
        self.workload, self.kernel, self.device, self.phases = workload, kernel, device, phases
        shapes = {**workload.input_shapes, "out": workload.output_shape}
        if unknown := set(kernel.layout) - set(shapes):
            raise ValueError(f"layout names {sorted(unknown)}; the operands are {list(shapes)}")
        self.layouts = {n: Layout(n, shape, kernel.layout.get(n)) for n, shape in shapes.items()}
        # Whose buffers the inputs and the output are.
        self._source, self.target = (
            HostMemory() if place == "host" else device for place in workload.kind.places
        )
        self.function: Callable[..., Any] = kernel.function
        self.arguments: list[Any] = []
        self.last_call_ns = 0

    def start(self, inputs: Sequence[Array]) -> tuple[Any, int]:
        """Upload and compile. Return the final callable's output, and the wait for the first."""
        dtype = self.workload.dtype
        self.phases.enter("upload")
        self.arguments = [self._source.upload(host, dtype) for host in self._laid_out(inputs)]
        if self.kernel.out:
            to_peer = self.workload.kind.places[1] == "peer"
            upload = self.device.upload_to_peer if to_peer else self.target.upload
            self.arguments.append(upload(self._nans(), dtype))
        self.synchronize()
        self.phases.enter("compile", "the first call")
        began = time.perf_counter_ns()
        if "host" not in self.workload.kind.places:  # no compiler takes the host's side
            self.function = self.device.bind(self.kernel.function, self.arguments)
        output = self.call("the first call", "compile")
        first_call_ns = time.perf_counter_ns() - began
        for _ in range(self.device.priming_calls):
            output = self.call("compiling", "compile")
        if self.device.priming_calls:  # what earlier calls left there must not count
            self.poison(output)
            self.fill(inputs)
            output = self.call("compiling", "compile")
        return output, first_call_ns

    def call(self, detail: str, phase: str = "call") -> Any:
        self.phases.enter(phase, detail)
        # The oracle's arrays split the heap's free space, so a large workspace would be added anew.
        if memory.freed_bytes() > _MOST_FREED_BYTES:
            memory.release_freed_memory()
        began = time.perf_counter_ns()
        output = self.function(*self.arguments)
        self.synchronize()
        self.last_call_ns = time.perf_counter_ns() - began
        return self.arguments[-1] if self.kernel.out else output

    def fill(self, inputs: Sequence[Array]) -> None:
        self.phases.enter("upload")
        for index, host in enumerate(self._laid_out(inputs)):
            self.arguments[index] = self._source.refill(self.arguments[index], host)
        self.synchronize()

    def as_stored(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        """What is left of `inputs` in a device format that is narrower than their dtype."""
        stored = (
            self.device.quantised(host, self.workload.dtype) for host in self._laid_out(inputs)
        )
        return tuple(
            layout.undo(decode(host, self.workload.dtype))
            for layout, host in zip(self.layouts.values(), stored)
        )

    def read(self, output: Any) -> Array:
        """A float32 copy of `output` in the kind's layout, once its shape and dtype are right."""
        self.phases.enter("download")
        stored, layout = self.target.download(output), self.layouts["out"]
        self.phases.enter("verify")
        dtype = self.workload.dtype
        if stored.dtype != STORAGE[dtype]:
            expected = "bf16 (in NumPy, uint16 bits)" if dtype == "bf16" else STORAGE[dtype]
            raise WrongResult(f"the output's dtype is {stored.dtype}, expected {expected}")
        if stored.shape != layout.shape and (stored.shape, layout.shape) != ((1,), ()):
            raise WrongResult(f"the output's shape is {stored.shape}, expected {layout.shape}")
        if self.workload.kind.places[1] == "peer" and not self.device.is_on_peer(output):
            raise WrongResult("the output is not on the second device")
        for name, buffer in zip(self.layouts, self.arguments):
            owner = self.target if name == "out" else self._source
            if stray := owner.stray_write(buffer):
                raise WrongResult(f"the kernel wrote outside {name!r}, {stray}")
        return layout.undo(decode(stored, dtype))

    def check_inputs(self, inputs: Sequence[Array]) -> None:
        self.phases.enter("download")
        for name, host, buffer in zip(self.layouts, self._laid_out(inputs), self.arguments):
            now = self._source.download(buffer)
            if self.device.lossy:
                host = self.device.quantised(host, self.workload.dtype)
            if now.shape != host.shape or now.dtype != host.dtype or not same_bits(now, host):
                raise WrongResult(f"the kernel changed its input {name!r}; write to another buffer")

    def poison(self, output: Any) -> None:
        """Fill `output` with NaN. It may be a view of an input, so refill those afterwards."""
        self.phases.enter("upload")
        poisoned = self.target.refill(output, self._nans())
        if self.kernel.out:
            self.arguments[-1] = poisoned

    def synchronize(self) -> None:
        if self.device.asynchronous:
            self.device.synchronize()

    def _laid_out(self, inputs: Sequence[Array]) -> list[Array]:
        dtype = self.workload.dtype
        return [layout.apply(encode(x, dtype)) for layout, x in zip(self.layouts.values(), inputs)]

    def _nans(self) -> Array:
        return np.full(self.layouts["out"].shape, encode(np.array(np.nan), self.workload.dtype))
