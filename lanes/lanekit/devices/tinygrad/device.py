"""tinygrad tensors under TinyJit. All use of tinygrad's private API is in this folder."""

import contextlib
import platform
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lanekit.devices.instruments import Instrumented
from lanekit.devices.tinygrad.caches import LoweredPrograms
from lanekit.devices.tinygrad.guards import guarded_tensor, stray_write
from lanekit.devices.tinygrad.profiler import TinygradProfiler
from lanekit.devices.tinygrad.results import element_of, to_host
from lanekit.devices.tinygrad.setup import copy_in, helpers, open_device, tinygrad, will_search
from lanekit.devices.tinygrad.skew import report_skew
from lanekit.devices.tinygrad.timer import timer_for
from lanekit.model.errors import Unsupported
from lanekit.model.lazy import Array, np
from lanekit.model.settings import at_least
from lanekit.model.trees import leaves, mapped


class TinygradDevice(Instrumented):
    requires = ("tinygrad",)
    install = "pip install tinygrad numpy ziglang"

    asynchronous = True
    priming_calls = 1  # TinyJit runs the first call, captures the second and replays the rest
    profiler: TinygradProfiler

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--beam",
            type=at_least(int, 0),
            metavar="N",
            help="search for faster kernels, with a beam of N",
        )
        parser.add_argument(
            "--clock-skew",
            type=at_least(int, 2),
            metavar="N",
            help="print the pairwise clock skew of N devices, and measure no workload",
        )

    @classmethod
    def instead_of_workloads(cls, options: Namespace) -> int | None:
        return report_skew(options) if options.clock_skew else None

    @classmethod
    def default_timeout_s(cls, options: Namespace) -> float:
        return 900.0 if will_search(options.beam) else 60.0

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        self.runtime, self.info = open_device(options.device, options.threads, options.beam)
        self._runtimes = [self.runtime]
        self.timer = None if self.info.simulated else timer_for(self.runtime, self.synchronize)
        self.has_timer, self.profiler = bool(self.timer), TinygradProfiler(self.timer)
        self.compiler_cache = LoweredPrograms()
        if getattr(helpers, "ALLOW_TF32", False):
            self.math = "tf32"

    def synchronize(self) -> None:
        for runtime in self._runtimes:
            runtime.synchronize()

    def _wait_for(self, place: str | tuple[str, ...]) -> None:
        """A result on other devices, or sharded over them, is not ready until they are."""
        names = [place] if isinstance(place, str) else place
        others = (tinygrad.Device[name] for name in names)
        self._runtimes = list(dict.fromkeys([*self._runtimes, *others]))

    def container_of(self, dtype: str) -> str:
        return dtype if element_of(dtype) else "u8"

    def emulates(self, dtype: str) -> bool:
        """Whether tinygrad computes on it with integers, and so takes its subnormals for zero."""
        return element_of(dtype) not in self.runtime.renderer.supported_dtypes()

    def upload(self, host: Array, dtype: str) -> Any:
        return guarded_tensor(host, dtype, self.runtime.device)

    def stray_write(self, buffer: Any) -> str | None:
        return stray_write(buffer)

    def refill(self, buffer: Any, host: Array) -> Any:
        copy_in(buffer.uop.base.buffer, host)
        return buffer

    def download(self, buffer: Any) -> Array:
        _require_tensor(buffer)
        if buffer.uop.base.realized is None:  # only where there is no JIT, as in an upload
            raise TypeError("the kernel returned a lazy Tensor; realize it")
        if buffer.dtype == tinygrad.dtypes.bfloat16:
            buffer = buffer.bitcast(tinygrad.dtypes.uint16)
        elif buffer.dtype in tinygrad.dtypes.fp8s:  # an emulated bitcast would flush subnormals
            return np.array(to_host(buffer)[0])
        return np.array(buffer.numpy())

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        @_unsupported_if_linking_fails()
        def realized(*inputs: Any) -> Any:
            buffers = [tensor.uop.base for tensor in inputs]
            result = function(*inputs)
            assigned = [x for x, buffer in zip(inputs, buffers) if x.uop.base is not buffer]

            def stored(output: Any) -> Any:
                _require_tensor(output)
                if any(output is x for x in assigned):
                    return output
                # A view or a constant would leave its work to whoever reads it.
                if output.uop.base in buffers or output.uop.base.op.name == "CONST":
                    output = output.clone()
                self._wait_for(output.device)
                return output.contiguous()

            result = mapped(result, stored)
            if pending := [*leaves(result, "out").values(), *assigned]:
                tinygrad.Tensor.realize(*pending)
            return result

        jit: Callable[..., Any] = tinygrad.TinyJit(realized)
        self.profiler.jit = jit
        if helpers.getenv("HCQ2"):  # it compiles timestamps in only while profiling
            with helpers.Context(PROFILE=1):
                for _ in range(2):
                    jit(*arguments)
        return jit

    def peer(self) -> str:
        backend, _, index = self.runtime.device.partition(":")
        try:
            other = tinygrad.Device[f"{backend}:{int(index in ('', '0'))}"]
        except Exception:
            raise Unsupported(f"there is no second {backend} device") from None
        self._wait_for(other.device)
        return str(other.device)

    def is_on_peer(self, buffer: Any) -> bool:
        return bool(buffer.device != self.runtime.device)

    def address(self, buffer: Any) -> int | None:
        return id(buffer.uop.base.buffer)

    def process_settings(self) -> dict[str, object]:
        variables = getattr(helpers.ContextVar, "_cache", {})
        values = {name: repr(variable.value) for name, variable in variables.items()}
        return {**values, "default_float": tinygrad.dtypes.default_float}

    def release(self) -> None:
        super().release()
        self._runtimes, self.profiler.jit = [self.runtime], None
        getattr(self.runtime.allocator, "free_cache", lambda: None)()


@contextlib.contextmanager
def _unsupported_if_linking_fails() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not (missing := re.search(r"undefined symbol (__(trunc|extend)\w+)", str(error))):
            raise
        other = "--device CPU:X86, " if platform.machine() == "x86_64" else ""
        raise Unsupported(
            f"at this size the compiler calls {missing[1]} to convert a float, and tinygrad's CPU "
            f"device links no such routine. Use {other}another size or f32"
        ) from None


def _require_tensor(value: object) -> None:
    if type(value) is not tinygrad.Tensor:
        raise TypeError(f"the kernel returned {type(value).__name__}, not a Tensor")
