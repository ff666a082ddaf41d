"""Borrowing a caller's torch modules, and giving them back as they were."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from lanekit.devices.arrays import is_tensor
from lanekit.devices.buffers import is_operand
from lanekit.devices.torch.modules import arrays_of, is_closure, modules_in
from lanekit.devices.torch.tensors import torch
from lanekit.model.undo import Undo


@contextlib.contextmanager
def in_eval_mode(module: Any) -> Iterator[None]:
    """Dropout is off, and a batch norm uses the statistics that it has."""
    parts = () if module is None or is_closure(module) else module.modules()
    training = [part for part in parts if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextlib.contextmanager
def holding(swaps: Iterable[tuple[Any, Any]], with_gradients: bool) -> Iterator[None]:
    """Each first tensor holds the second's memory, so that closures over it see that too."""
    before = []
    try:
        for tensor, replacement in swaps:
            before.append((tensor, tensor.data, tensor.requires_grad))
            tensor.data = replacement
            if tensor.requires_grad and tensor.is_leaf and not with_gradients:
                tensor.requires_grad_(False)
        yield
    finally:
        for tensor, data, required in reversed(before):
            tensor.data = data
            if required != tensor.requires_grad:
                tensor.requires_grad_(required)


@contextlib.contextmanager
def attributes_kept(modules: Iterable[Any]) -> Iterator[None]:
    """A forward pass may store a table or a pruned weight, which must not stay in float64."""
    plain = (own for own in modules if isinstance(own._buffers, dict))  # unlike TorchScript's
    before = [(own, type(own), dict(vars(own)), dict(own._buffers)) for own in plain]
    try:
        yield
    finally:
        for module, kind, attributes, buffers in before:
            if type(module) is kind:  # a lazy module has become another for good
                _put_back(vars(module), attributes)
                _put_back(module._buffers, buffers)


def _put_back(now: Any, before: Mapping[str, Any]) -> None:
    for name in set(now.keys()) - before.keys():
        del now[name]
    for name, value in before.items():
        if name not in now or now[name] is not value:
            now[name] = value


def keep_modules(functions: Iterable[Any], undo: Undo) -> None:
    """What a check, or `functions` themselves, do to any module that they use is undone."""
    functions = list(functions)
    modules = modules_in(functions)
    for module in modules:
        _keep_members(module, undo)
    # Not only parameters, for a view of one is lent out with it.
    weights = {id(x): x for x in arrays_of(functions) if modules and is_tensor(x) and is_operand(x)}
    weights |= {id(x): x for module in modules for x in module.parameters(False) if is_operand(x)}
    buffers = {id(x): x for module in modules for x in module.buffers(recurse=False)}
    for tensor in (weights | buffers).values():
        undo.keep(partial(getattr, tensor, "requires_grad"), tensor.requires_grad_)
        undo.append(partial(setattr, tensor, "data", tensor.data))
    for buffer in buffers.values():  # which a forward pass may write to
        buffer.data = buffer.detach().clone()


def _keep_members(module: Any, undo: Undo) -> None:
    kind, attributes = type(module), dict(vars(module))
    tables = [(table, dict(table.items())) for table in (module._parameters, module._buffers)]

    def put_back() -> None:
        if type(module) is not kind:  # a lazy module has become another for good
            return
        if isinstance(module._buffers, dict):  # unlike TorchScript's
            _put_back(vars(module), attributes)
        for table, tensors in tables:
            _put_back(table, tensors)

    undo.append(put_back)
    undo.keep_attributes(module, "training")


def with_weights(
    function: Callable[..., Any], module: Any, weights: Mapping[str, Any]
) -> Callable[..., Any]:
    """`function` on other weights, while its module's own tensors stay as they are."""
    if module is None:
        return function
    holder = torch.nn.Module()
    holder.inner, holder.forward = module, lambda *args: function(*args)
    renamed = {f"inner.{name}": tensor for name, tensor in weights.items()}

    def call(*args: Any) -> Any:
        with in_eval_mode(module):
            return torch.func.functional_call(holder, renamed, args)

    return call
