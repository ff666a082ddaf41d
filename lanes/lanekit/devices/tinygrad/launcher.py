"""Launching machine code through tinygrad's runtime, on tinygrad's buffers."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanekit.devices.guards import stray_write
from lanekit.devices.instruments import Instrumented
from lanekit.devices.routine import Routine, RoutineProfiler
from lanekit.devices.tinygrad.choice import backend_of
from lanekit.devices.tinygrad.guards import allocate_guarded
from lanekit.devices.tinygrad.setup import copy_in, open_device, runtime, tinygrad
from lanekit.devices.tinygrad.timer import LaunchTimer, StampTimer, timer_for
from lanekit.model.lazy import Array, deferred, np


@dataclass(frozen=True)
class GuardedBuffer:
    view: Any  # what the kernel gets
    like: Array  # no data; only the shape and dtype


class TinygradLauncher(Instrumented):
    requires = ("tinygrad",)
    install = "pip install tinygrad numpy ziglang"
    asynchronous = True

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        device = "cpu" if options.device == "auto" else options.device
        self._device, info = open_device(device, options.threads)
        self.backend = backend_of(self._device)
        self.architecture = str(getattr(self._device, "arch", ""))
        threads = 1 if self.backend == "CPU" else None
        self.info = replace(info, threads=threads, detail=f"launched on tinygrad's {self.backend}")
        self.synchronize = self._device.synchronize  # type: ignore[method-assign]
        usual = None if info.simulated else timer_for(self._device, self.synchronize)
        self._launches = LaunchTimer(usual)
        # tinygrad adds up timestamps only for the kernels that it launches itself.
        self.timer = self._launches if isinstance(usual, StampTimer) else usual
        self.has_timer = bool(self.timer)

    def upload(self, host: Array, dtype: str) -> GuardedBuffer:
        view = runtime.Buffer(self._device.device, host.nbytes, tinygrad.dtypes.uint8)
        allocate_guarded(view, dtype)
        like = np.broadcast_to(np.zeros((), host.dtype), host.shape)
        return self.refill(GuardedBuffer(view, like), host)

    def refill(self, buffer: GuardedBuffer, host: Array) -> GuardedBuffer:
        copy_in(buffer.view, host)
        return buffer

    def download(self, buffer: GuardedBuffer) -> Array:
        stored: Array = buffer.view.numpy().view(buffer.like.dtype).reshape(buffer.like.shape)
        return stored

    def stray_write(self, buffer: GuardedBuffer) -> str | None:
        return stray_write(buffer.view)

    def launcher(
        self,
        binary: bytes,
        entry: str,
        scalars: Sequence[int],
        groups: Sequence[int],
        group_size: Sequence[int],
    ) -> Callable[[Sequence[GuardedBuffer]], Callable[[], None]]:
        if self.backend == "CPU":  # which takes flat code
            binary = deferred("tinygrad.runtime.support.elf").jit_loader(binary)
        sizes = {"global_size": (*groups, 1, 1, 1)[:3], "local_size": (*group_size, 1, 1, 1)[:3]}

        timer = self._launches

        def bind(buffers: Sequence[GuardedBuffer]) -> Callable[[], None]:
            program = self._load(binary, entry, len(buffers), len(scalars))
            handles, values = [buffer.view._buf for buffer in buffers], tuple(scalars)

            def launch() -> None:
                timer.seconds = program(*handles, **sizes, vals=values, wait=timer.wait)

            return launch

        return bind

    def _load(self, binary: bytes, entry: str, buffers: int, scalars: int) -> Any:
        if not hasattr(runtime, "TinyELF"):  # before 0.14
            return self._device.runtime(entry, binary)
        types = [tinygrad.dtypes.uint8] * buffers + [tinygrad.dtypes.int32] * scalars
        signature = tuple(
            (f"argument{index}", index, dtype, ()) for index, dtype in enumerate(types)
        )
        return self._device.runtime(
            runtime.TinyELF(binary, entry, self._device.renderer.target, signature)
        )

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        if not isinstance(function, Routine):
            raise TypeError("only assembly can be launched through tinygrad; use --runtime native")
        launch = function.bind(arguments)
        self.profiler = RoutineProfiler(function, self._device.device, launch, self.timer)
        return lambda *_: launch()
