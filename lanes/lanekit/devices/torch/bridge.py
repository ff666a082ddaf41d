"""PyTorch on tinygrad's bridge, which is only in a tinygrad source checkout."""

from __future__ import annotations

import importlib
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.base import Device, Span
from lanekit.devices.tinygrad.device import kernel_time_ns
from lanekit.devices.tinygrad.profiler import profile
from lanekit.devices.tinygrad.setup import copy_in, open_device, tinygrad
from lanekit.devices.torch.device import TorchDevice, torch
from lanekit.model.errors import Unavailable, Unsupported
from lanekit.model.lazy import Array


class BridgeDevice(TorchDevice):
    requires = ("torch", "tinygrad")
    install = "pip install torch numpy ninja ziglang, and put a tinygrad checkout on PYTHONPATH"

    def __init__(self, options: Namespace) -> None:
        Device.__init__(self, options)
        if options.mode != "eager":
            raise Unavailable("--device tiny runs eagerly; leave --mode out")
        self._runtime, info, self._gpu = open_device(
            Namespace(**{**vars(options), "device": "auto", "beam": None})
        )
        try:
            self._bridge = importlib.import_module("extra.torch_backend.backend")
        except (ImportError, RuntimeError) as error:
            raise Unavailable(
                f"tinygrad's PyTorch bridge did not load ({str(error)[:200]}). It needs a tinygrad "
                "source checkout on PYTHONPATH, g++ and ninja"
            ) from None
        self.target, self._cuda = torch.device("tiny"), False
        self.asynchronous = self.has_timer = True
        self.synchronize = self._runtime.synchronize  # type: ignore[method-assign]
        self.info = replace(info, detail=f"eager, on tinygrad's {self._runtime.device}")

    def upload(self, host: Array, dtype: str) -> Any:
        buffer = super().upload(host, dtype)
        self._bridge.unwrap(buffer).realize()
        return buffer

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

    def device_time_ns(self, call: Callable[[], object]) -> int | None:
        return kernel_time_ns(call, self.synchronize)

    def profile(self, call: Callable[[], object]) -> list[Span] | None:
        return profile(call)

    def kernel_sources(self) -> dict[str, str]:
        raise Unsupported("the bridge keeps no record of a call's sources; run with DEBUG=4")

    def address(self, buffer: Any) -> int | None:
        return None

    def release(self) -> None:
        pass
