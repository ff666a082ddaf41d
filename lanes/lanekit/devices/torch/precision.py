"""Running a torch reference at one precision, whatever it casts to or the process has set."""

import contextlib
import math
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.devices.torch import asserts, flex, quantised
from lanekit.devices.torch.settings import exact_products, product_switches, restorer
from lanekit.model.dtypes import DTYPES, WORKLOAD_DTYPES, is_coded_float
from lanekit.model.nudge import NUDGE, nudged
from lanekit.model.trees import mapped
from lanekit.model.undo import Undo

CONVOLUTION = torch.ops.aten.convolution.default
_MOST_COLUMN_BYTES = 64 << 20
# A cast to float8 or to an integer is part of what the operation means, and stays.
_WIDER = {torch.complex64: torch.complex128} | {
    getattr(torch, DTYPES[dtype].full_name): torch.float64 for dtype in WORKLOAD_DTYPES
}
_FLOAT8 = {getattr(torch, x.full_name, "") for x in DTYPES.values() if is_coded_float(x.name)}


def _wide_tensor(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    tensor = value.cpu() if value.is_mps else value  # Metal has no float64, and integers follow
    return tensor.to(_WIDER[tensor.dtype]) if tensor.dtype in _WIDER else tensor


def _wide(value: Any) -> Any:
    if isinstance(value, torch.device) and value.type == "mps":
        return torch.device("cpu")
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else _wide_tensor(value)


class _Widening(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Also widens the tensors that the reference closes over, or makes."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled under this, and importing Dynamo takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        # Random numbers from one seed differ with their dtype.
        widen = _wide_tensor if torch.Tag.nondeterministic_seeded in func.tags else _wide
        formal = func._schema.arguments
        written = {a.name for a in formal if a.alias_info and a.alias_info.is_write}
        args = [x if a.name in written else mapped(x, widen) for a, x in zip(formal, args)]
        kwargs = {name: x if name in written else mapped(x, widen) for name, x in kwargs.items()}
        if NUDGE.get() and _quantises(func, args, kwargs):
            args[0] = nudged(args[0])
        result = _IN_FLOAT64.get(func, func)(*args, **kwargs)
        return result if written else mapped(result, _wide_tensor)


def _quantises(func: Any, args: Any, kwargs: Any) -> bool:
    is_cast = func is torch.ops.aten._to_copy.default and kwargs.get("dtype") in _FLOAT8
    return (is_cast or func is torch.ops.aten.round.default) and args[0].dtype == torch.float64


def column_bytes(x: Any, weight: Any, *options: Any) -> int:
    """At most what a float64 convolution unfolds one sample into, on a CPU."""
    is_transposed, groups = options[4], options[6]
    channels = weight.shape[1] * (groups if is_transposed else 1)
    return int(8 * channels * math.prod(weight.shape[2:]) * math.prod(x.shape[2:]))


def _convolution(x: Any, *others: Any) -> Any:
    """Convolve a few samples at a time, since torch would unfold the whole batch at once."""
    samples = max(1, _MOST_COLUMN_BYTES // max(1, column_bytes(x, *others)))
    if not x.is_cpu or len(x) <= samples:
        return CONVOLUTION(x, *others)
    return torch.cat([CONVOLUTION(part, *others) for part in x.split(samples)])


_IN_FLOAT64 = {CONVOLUTION: _convolution, **quantised.IN_FLOAT64}


@contextlib.contextmanager
def precision(wide: bool) -> Iterator[None]:
    """Eager, and in float64 if `wide`, or else with float32 meaning float32."""
    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        flex.use_plain_operators(stack.enter_context(Undo()))
        if asserts.has_gpu():
            stack.enter_context(asserts.Checking())  # type: ignore[no-untyped-call]
        if wide:
            stack.enter_context(_Widening())  # type: ignore[no-untyped-call]
        else:
            stack.enter_context(exact_products())
        yield


def use_ordinary_tensors(undo: Undo) -> None:
    """Leave the caller's inference mode, where casts look like views and gradients fail."""
    with_gradients, guard = torch.is_grad_enabled(), torch.inference_mode(False)

    def leave() -> None:  # which also puts back the grad mode
        with contextlib.suppress(AttributeError):  # it was never entered
            guard.__exit__(None, None, None)

    undo.append(leave)
    guard.__enter__()
    torch.set_grad_enabled(with_gradients)


def keep_precision(undo: Undo) -> None:
    """Save what `precision` changes, and the default dtype, so that `undo` restores them."""
    depth = torch._C._len_torch_dispatch_stack()

    def pop_modes() -> None:
        while torch._C._len_torch_dispatch_stack() > depth:
            _python_dispatch._pop_mode()

    undo.append(pop_modes)
    flags = [name for name in vars(_python_dispatch) if name.startswith("_is_in_")]
    undo.keep_attributes(_python_dispatch, *flags)
    if mirror := getattr(_python_dispatch, "set_is_in_mode_without_ignore_compile_internals", None):
        undo.append(
            partial(mirror, _python_dispatch.is_in_any_mode_without_ignore_compile_internals())
        )
    flex.keep_operator(undo)
    undo.keep(torch.get_default_dtype, torch.set_default_dtype)
    undo.append(restorer(product_switches()))


def keep_function_modes(undo: Undo) -> None:
    """Save the caller's function modes, which torch pops off the stack during each call."""
    overrides: Any = torch.overrides

    def stack_up(modes: list[Any]) -> None:
        while overrides._get_current_function_mode_stack():
            overrides._pop_mode()
        for mode in modes:
            overrides._push_mode(mode)

    undo.keep(overrides._get_current_function_mode_stack, stack_up)
