"""Raising where a CPU would, before a GPU's kernel asserts and ends all work in the process."""

import contextlib
import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.devices.torch.preconditions import PRECONDITIONS
from lanekit.model.trees import leaves

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_checks = 0


class OutsideDomain(IndexError, RuntimeError):
    """On a CPU, torch raises one or the other."""


def checks_made() -> int:
    return _checks


def has_gpu() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


class Checking(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """For code in which nothing is compiled."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # importing Dynamo takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(func, types, args, kwargs or {})

    def _call(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if types or not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        # A mode is off inside an operator, and so would miss those that it is made of.
        if torch.is_inference_mode_enabled() and _is_composite(func):  # or autograd has split it
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if (backend := _backend_of_custom(func, args, kwargs)) is not None:
            with self:
                return func.redispatch(backend, *args, **kwargs)
        if name := _checked_name(func):
            _check(name, func, args, kwargs)
        return func(*args, **kwargs)


class _BesideCompiled(Checking):  # type: ignore[no-untyped-call]
    """Compiled code stays compiled, and its own kernels go unseen."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(func, types, args, kwargs or {})  # torch hides this one from Dynamo


def checking() -> contextlib.AbstractContextManager[Any]:
    """For a contender's code, which must run as it would without this."""
    has_dynamo = "torch._dynamo" in sys.modules
    if not has_gpu() or (has_dynamo and not hasattr(TorchDispatchMode, "ignore_compile_internals")):
        return contextlib.nullcontext()
    return _BesideCompiled() if has_dynamo else Checking()  # type: ignore[no-untyped-call]


@cache
def _checked_name(func: Any) -> str | None:
    name = func.overloadpacket.__name__.removesuffix("_")
    return name if func.namespace == "aten" and name in PRECONDITIONS else None


def _tensors_in(*values: Any) -> list[Any]:
    return [x for x in leaves(values, "").values() if isinstance(x, torch.Tensor)]


def _backend_of_custom(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The dispatch keys that lead to the Python body of a `custom_op`. None for other operators."""
    if func.name() not in getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", ()):
        return None
    tensors, keys = _tensors_in(args, kwargs), torch._C.DispatchKey
    if not (tensors and all(_is_dense(x) and (x.is_cpu or x.is_cuda) for x in tensors)):
        return None
    return torch._C.DispatchKeySet(keys.CUDA if any(x.is_cuda for x in tensors) else keys.CPU)


def _is_dense(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)


@cache
def _is_composite(func: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if not torch._C._dispatch_has_kernel(func.name()):
        return False
    own = any(has_kernel(func.name(), key) for key in ("CPU", "CUDA", "MPS"))
    return has_kernel(func.name(), _COMPOSITE) and not own


def _check(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    global _checks
    tensors = _tensors_in(args, kwargs)
    if not all(map(_is_dense, tensors)):
        return
    _checks += 1
    if any(x.is_cuda for x in tensors) and torch.cuda.is_current_stream_capturing():
        return  # nothing runs, and no value may be read
    formal = func._schema.arguments
    named = {x.name: x.default_value for x in formal} | dict(zip((x.name for x in formal), args))
    words, holds = PRECONDITIONS[name]
    if not holds(SimpleNamespace(**named | kwargs)):
        raise OutsideDomain(f"torch's {name} needs {words}")
