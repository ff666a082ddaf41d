"""Running a JAX reference at one precision, whatever it casts to or the process has set."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src import config, core  # Trace has no public name

from lanekit.model.dtypes import DTYPES, WORKLOAD_DTYPES, dtype_called, is_coded_float
from lanekit.model.errors import BadReference
from lanekit.model.nudge import NUDGE, nudged
from lanekit.model.undo import Undo

_WIDER = {np.dtype(np.complex64): np.dtype(np.complex128)} | {
    np.dtype(getattr(jax.numpy, DTYPES[dtype].full_name)): np.dtype(np.float64)
    for dtype in WORKLOAD_DTYPES
}
_ON_BITS = ("bitcast_convert_type", "convert_element_type", "nextafter")
_RANDOM_DIFFERS = (
    "the reference is at fault, not the kernel: in float64, jax.random draws other numbers from "
    "the same key. Pass its random numbers in as an argument, or draw them in a 32-bit dtype"
)
_IS_WIDE = ContextVar("is_wide", default=False)


def _wide_array(value: Any) -> Any:
    wider = _WIDER.get(getattr(value, "dtype", None))
    return value if wider is None else jax.lax.convert_element_type(value, wider)


def _wide_option(value: Any) -> Any:
    return _WIDER.get(value, value) if isinstance(value, np.dtype) else value


def _quantises(primitive: Any, params: Any) -> bool:
    if primitive.name == "convert_element_type":
        return is_coded_float(dtype_called(str(params["new_dtype"])) or "")
    return bool(primitive.name == "round")


class Intercepting(core.Trace):  # type: ignore[misc]
    """Gets each primitive before `parent` does."""

    def __init__(self, parent: Any) -> None:
        super().__init__()
        self._parent = parent

    def stage_value(self, value: Any) -> Any:
        return self._parent.stage_value(value)

    def evaluate(self, primitive: Any, args: Any, params: Any) -> Any:
        """Called with `parent` as the current trace."""
        raise NotImplementedError

    def process_primitive(self, primitive: Any, args: Any, params: Any) -> Any:
        if "jaxpr" in params and primitive.name.startswith(("remat", "checkpoint")):
            with core.set_current_trace(self):
                return core.eval_jaxpr(params["jaxpr"], (), *args)
        with core.set_current_trace(self._parent):
            return self.evaluate(primitive, args, params)

    def process_call(self, primitive: Any, function: Any, args: Any, params: Any) -> Any:
        with core.set_current_trace(self):
            return function.call_wrapped(*args)

    def process_custom_jvp_call(self, *call: Any, **options: Any) -> Any:
        return self._process_custom_rule(self._parent.process_custom_jvp_call, call, options)

    def process_custom_vjp_call(self, *call: Any, **options: Any) -> Any:
        return self._process_custom_rule(self._parent.process_custom_vjp_call, call, options)

    def _process_custom_rule(self, process: Any, call: Any, options: Any) -> Any:
        if self._parent is core.eval_trace:  # nothing is being differentiated
            return self.process_call(call[0], call[1], call[-1], {})
        return process(*call, **options)


class _Widening(Intercepting):
    """It also widens closed-over arrays."""

    def evaluate(self, primitive: Any, args: Any, params: Any) -> Any:
        if primitive.name == "random_bits" and params["bit_width"] == 64:
            raise BadReference(_RANDOM_DIFFERS)
        if primitive.name not in _ON_BITS:
            args = list(map(_wide_array, args))
        if NUDGE.get() and _quantises(primitive, params) and args[0].dtype == np.float64:
            args = [nudged(args[0])]
        if primitive.name != "bitcast_convert_type":
            params = {name: _wide_option(value) for name, value in params.items()}
        return primitive.bind(*args, **params)


@contextlib.contextmanager
def widening() -> Iterator[None]:
    """Widen casts if in a float64 run. Enter it again inside jax.vjp, which must see them."""
    with contextlib.ExitStack() as stack:
        if _IS_WIDE.get():
            parent = stack.enter_context(core.take_current_trace())
            stack.enter_context(core.set_current_trace(_Widening(parent)))
        yield


@contextlib.contextmanager
def precision(wide: bool) -> Iterator[None]:
    """Eager and in float64 if `wide`, or else with float32 meaning float32."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.default_matmul_precision("highest"))
        if wide:
            stack.enter_context(jax.enable_x64(True))
            stack.enter_context(jax.disable_jit())
            stack.callback(_IS_WIDE.reset, _IS_WIDE.set(True))
            stack.enter_context(widening())
        yield


def keep_precision(undo: Undo) -> None:
    """Save the thread-local settings that `precision` changes, so `undo` restores them."""
    for state in (jax.default_matmul_precision, jax.enable_x64, config.disable_jit):
        undo.keep(state.get_local, state.set_local)
    undo.keep(_IS_WIDE.get, _IS_WIDE.set)
    undo.append(partial(core.trace_ctx.set_trace, core.trace_ctx.trace))
