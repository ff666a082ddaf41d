"""JAX arrays, with each kernel under jax.jit."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.arrays import dtype_of
from lanekit.devices.instruments import Instrumented
from lanekit.devices.jax.arrays import JaxArrays, jax
from lanekit.devices.jax.choice import choose, describe
from lanekit.devices.numpy.device import HostMemory
from lanekit.model.dtypes import DTYPES
from lanekit.model.errors import Unsupported
from lanekit.model.lazy import Array

_ARRAYS = JaxArrays()
# JAX's own default is TF32 on a GPU, and bfloat16 on a TPU.
_PRECISIONS = {"f32": "highest", "tf32": "tensorfloat32", "bf16": "bfloat16"}
_COMPILED = "/jax/core/compile/backend_compile_duration"
_SWITCHES = ("jax_enable_x64", "jax_default_matmul_precision", "jax_disable_jit")


class JaxDevice(Instrumented):
    requires = ("jax",)
    install = "pip install jax"
    asynchronous = True
    immutable = True
    threads_crowd = True  # the calling thread works beside a full thread pool

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--math",
            choices=tuple(_PRECISIONS),
            default="f32",
            help="the precision that f32 matmuls and convolutions may use (default: f32)",
        )

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        # Async dispatch allocates results in another thread, where glibc reuses none over 64 MB.
        asked = os.environ.get("JAX_CPU_ENABLE_ASYNC_DISPATCH", "")  # JAX itself does not read it
        jax.config.update("jax_cpu_enable_async_dispatch", asked.lower() in ("1", "true"))
        self.target, warnings = choose(options.device)
        self.math, self._compilations = options.math, 0
        self._lower: Callable[[], Any] | None = None  # lowers the last kernel that was bound
        self.exclusive = self.target.platform == "tpu"
        jax.config.update("jax_default_device", self.target)
        jax.config.update("jax_default_matmul_precision", _PRECISIONS[self.math])
        jax.monitoring.register_event_duration_secs_listener(self._count)
        info = describe(self.target, options.threads, f"jit, math {self.math}")
        self.info = replace(info, warnings=warnings)

    def held_as(self, dtype: str) -> str:
        if jax.config.jax_enable_x64:
            return dtype
        if dtype == "f64":
            raise Unsupported("JAX holds float64 only with JAX_ENABLE_X64=1")
        return _ARRAYS.narrowed(dtype) or dtype

    def container_of(self, dtype: str) -> str:
        return dtype if hasattr(jax.numpy, DTYPES[dtype].full_name) else "u8"

    def upload(self, host: Array, dtype: str) -> Any:
        return _ARRAYS.from_host(host, dtype, self.target)

    def refill(self, buffer: Any, host: Array) -> Any:
        return self.upload(host, dtype_of(buffer) or "")

    def download(self, buffer: Any) -> Array:
        if not _ARRAYS.holds(buffer):
            raise TypeError(f"the kernel returned {type(buffer).__name__}, not a JAX array")
        return _ARRAYS.to_host(buffer)

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        jitted = jax.jit(function)
        self._lower = lambda: jitted.lower(*arguments)
        return jitted  # type: ignore[no-any-return]

    def kernel_sources(self) -> dict[str, str]:
        return {"optimized.hlo": self._lower().compile().as_text()} if self._lower else {}

    def wait_for_result(self, result: Any) -> None:
        jax.block_until_ready(result)

    def address(self, buffer: Any) -> int | None:
        return int(buffer.unsafe_buffer_pointer()) if len(buffer.devices()) == 1 else None

    def free_bytes(self) -> int | None:
        stats = self.target.memory_stats() or {}
        return stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else None

    def compilations(self) -> int:
        return self._compilations

    def process_settings(self) -> dict[str, object]:
        return {name: getattr(jax.config, name) for name in _SWITCHES}

    def release(self) -> None:
        self._lower = None
        jax.clear_caches()

    def _count(self, event: str, *_: object, **__: object) -> None:
        self._compilations += event == _COMPILED


class CallersJaxDevice(HostMemory):
    """It changes no setting, and holds no arrays, since the caller's have their own devices."""

    requires = ("jax",)
    asynchronous = is_callers = True

    def __init__(self, locations: Sequence[Any]) -> None:
        super().__init__()
        self.info = describe(locations[0], threads=None)

    def wait_for_result(self, result: Any) -> None:
        jax.block_until_ready(result)
