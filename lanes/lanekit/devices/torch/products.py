"""Which of torch's float32 products round to TF32, or on a CPU to bfloat16."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from lanekit.devices.products import ProductWatcher
from lanekit.devices.torch.descending import Descending, tensors_in
from lanekit.devices.torch.settings import exact_products, product_switches, restorer
from lanekit.model.trees import mapped

_PRODUCTS = {
    "convolution", "_convolution", "convolution_backward", "cudnn_convolution",
    "cudnn_convolution_transpose", "cudnn_convolution_relu", "cudnn_convolution_add_relu",
    "_cudnn_rnn", "mkldnn_rnn_layer", "mm", "bmm", "addmm", "baddbmm", "addbmm", "_trilinear",
    "_addmm_activation", "_native_multi_head_attention", "_transformer_encoder_layer_fwd",
}  # fmt: skip


def watcher() -> ProductWatcher | None:
    return _Watcher() if any(switch.is_on() for switch in product_switches()) else None


class _Watcher(ProductWatcher):
    def __init__(self) -> None:
        self._switches = product_switches()
        self._switch_on = restorer(self._switches)
        allows_bf16 = any(switch.read() in ("medium", "bf16") for switch in self._switches)
        self.on_cpu = "bf16" if allows_bf16 else "tf32"

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(restorer(self._switches))
            self._switch_on()
            stack.enter_context(_Twice(self))
            yield


class _Twice(Descending):  # type: ignore[no-untyped-call]
    def __init__(self, watcher: _Watcher) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._watcher = watcher

    def run(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        watcher = self._watcher
        is_product = func.overloadpacket.__name__.removesuffix("_") in _PRODUCTS
        if watcher.tier or not (is_product and _in_float32(args)):
            return func(*args, **kwargs)
        others = mapped((args, kwargs), _copied) if func._schema.is_mutable else (args, kwargs)
        with exact_products():
            exact = func(*others[0], **others[1])
        result = func(*args, **kwargs)
        for got, wanted in zip(_in_float32(result), _in_float32(exact)):
            distance = float((got - wanted).norm() / wanted.norm())
            watcher.note(distance, watcher.on_cpu if got.is_cpu else "tf32")
        return result


def _in_float32(tree: Any) -> list[Any]:
    tensors = tensors_in(tree)
    return [x for x in tensors if x.dtype == torch.float32 and x.layout == torch.strided]


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value
