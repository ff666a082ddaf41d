"""PyTorch on tinygrad's bridge, which is only in a tinygrad source checkout."""

import importlib
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.tinygrad.guards import guarded_tensor, stray_write
from lanekit.devices.tinygrad.profiler import TinygradProfiler
from lanekit.devices.tinygrad.setup import copy_in, open_device, tinygrad
from lanekit.devices.tinygrad.timer import timer_for
from lanekit.devices.torch.tensors import TorchTensors, torch
from lanekit.model.errors import Unavailable, Unsupported
from lanekit.model.lazy import Array


class BridgeDevice(TorchTensors):
    requires = ("torch", "tinygrad")
    install = "pip install torch numpy ninja ziglang, and put a tinygrad checkout on PYTHONPATH"

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        if options.mode != "eager":
            raise Unavailable("--device tiny runs eagerly; leave --mode out")
        self._runtime, info = open_device("auto", options.threads)
        try:
            self._bridge = importlib.import_module("extra.torch_backend.backend")
        except (ImportError, RuntimeError) as error:
            raise Unavailable(
                f"tinygrad's PyTorch bridge did not load ({str(error)[:200]}). It needs a tinygrad "
                "source checkout on PYTHONPATH, g++ and ninja"
            ) from None
        self.target = torch.device("tiny")
        self.asynchronous = True
        self.synchronize = self._runtime.synchronize  # type: ignore[method-assign]
        self.timer = timer_for(self._runtime, self.synchronize)
        self.has_timer, self.profiler = bool(self.timer), TinygradProfiler(self.timer)
        self.info = replace(info, detail=f"eager, on tinygrad's {self._runtime.device}")

    def kernel_sources(self) -> dict[str, str]:
        raise Unsupported("the bridge keeps no record of a call's sources; run with DEBUG=4")

    def upload(self, host: Array, dtype: str) -> Any:
        return self._bridge.wrap(guarded_tensor(host, dtype, self._runtime.device))

    def stray_write(self, buffer: Any) -> str | None:
        return stray_write(self._bridge.unwrap(buffer))

    def refill(self, buffer: Any, host: Array) -> Any:
        copy_in(self._bridge.unwrap(buffer).realize().uop.base.buffer, host)
        return buffer

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        def realized(*inputs: Any) -> Any:
            output = function(*inputs)
            lazy = self._bridge.unwrap(inputs[-1] if output is None else output)
            tinygrad.Tensor.realize(lazy)
            return output

        return realized
