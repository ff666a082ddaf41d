"""A dispatch mode that also sees the operators inside composite and custom ones."""

import sys
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.model.trees import leaves

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Descending(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """For code in which nothing is compiled."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # importing Dynamo takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(func, types, args, kwargs or {})

    def _call(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        if types:  # a subclass of Tensor decides what its operators are made of
            return self.run(func, types, args, kwargs)
        # A mode is off inside an operator, and so would miss those that it is made of.
        # Autograd splits a composite one, but not in inference mode or inside a custom one.
        if _is_composite(func) and all(map(is_dense, tensors_in(args, kwargs))):
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if (backend := _backend_of_custom(func, args, kwargs)) is not None:
            with self:
                return func.redispatch(backend, *args, **kwargs)
        return self.run(func, types, args, kwargs)

    def run(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call an operator that cannot be taken apart."""
        raise NotImplementedError


def tensors_in(*values: Any) -> list[Any]:
    return [x for x in leaves(values, "").values() if isinstance(x, torch.Tensor)]


def _backend_of_custom(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The dispatch keys that lead to the Python body of a `custom_op`. None for other operators."""
    if func.name() not in getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", ()):
        return None
    tensors, keys = tensors_in(args, kwargs), torch._C.DispatchKey
    if not (tensors and all(is_dense(x) and (x.is_cpu or x.is_cuda) for x in tensors)):
        return None
    return torch._C.DispatchKeySet(keys.CUDA if any(x.is_cuda for x in tensors) else keys.CPU)


def is_dense(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)


@cache
def _is_composite(func: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if not torch._C._dispatch_has_kernel(func.name()):
        return False
    own = any(has_kernel(func.name(), key) for key in ("CPU", "CUDA", "MPS"))
    return has_kernel(func.name(), _COMPOSITE) and not own
