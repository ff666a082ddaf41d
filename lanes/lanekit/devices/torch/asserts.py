"""Raising where a CPU would, before a GPU's kernel asserts and ends all work in the process."""

import contextlib
import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.devices.torch.descending import Descending, is_dense, tensors_in
from lanekit.devices.torch.preconditions import PRECONDITIONS

_checks = 0


class OutsideDomain(IndexError, RuntimeError):
    """On a CPU, torch raises one or the other."""


def checks_made() -> int:
    return _checks


def has_gpu() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


class Checking(Descending):  # type: ignore[no-untyped-call]
    def run(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not types and (name := _checked_name(func)):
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


def _check(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    global _checks
    tensors = tensors_in(args, kwargs)
    if not all(map(is_dense, tensors)):
        return
    _checks += 1
    if any(x.is_cuda for x in tensors) and torch.cuda.is_current_stream_capturing():
        return  # nothing runs, and no value may be read
    formal = func._schema.arguments
    named = {x.name: x.default_value for x in formal} | dict(zip((x.name for x in formal), args))
    words, holds = PRECONDITIONS[name]
    if not holds(SimpleNamespace(**named | kwargs)):
        raise OutsideDomain(f"torch's {name} needs {words}")
