"""Borrowing a caller's torch modules, and giving them back as they were."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from lanekit.devices.arrays import is_operand
from lanekit.devices.torch.gradients import parameters_behind
from lanekit.devices.torch.modules import (
    arrays_of,
    closure_of,
    counterparts,
    is_closure,
    may_hold_copies,
    module_of,
    modules_in,
    views_of,
    watching_calls,
    weights_of,
)
from lanekit.devices.torch.tensors import torch
from lanekit.model.trees import leaves
from lanekit.model.undo import Undo


class KernelWeights:
    """The tensors of a kernel that stand for the weights of the reference's module.

    `indices` gives the place of each weight, by the reference's name, among a call's buffers.
    """

    def __init__(self, kernel: Any, reference: Any, indices: Mapping[str, int]) -> None:
        self._kernel, self._indices = kernel, indices
        module = module_of(kernel)
        self._module = reference if module is None else module
        self._shared, held = counterparts(kernel, reference), weights_of(module)
        self.unequal = [name for name in held if name in indices and name not in self._shared]
        shared_ids = set(map(id, self._shared.values()))
        self._private = [(x, x.detach().clone()) for x in held.values() if id(x) not in shared_ids]
        known = shared_ids | set(map(id, held.values()))
        others = [x for x in arrays_of(kernel) if id(x) not in known] if self._shared else []
        others = [x for x in others if torch.is_tensor(x) and is_operand(x)]
        self._views = [
            (view, name, (view.data_ptr() - weight.data_ptr()) // weight.element_size())
            for name, weight in self._shared.items()
            for view in views_of(others, weight)
        ]
        self._borrowed = contextlib.ExitStack()

    def may_hold_copies(self) -> bool:
        tensors = [*self._shared.values(), *(view for view, *_ in self._views)]
        return len(self._shared) != len(self._indices) or may_hold_copies(self._kernel, tensors)

    def among(self, buffers: Sequence[Any]) -> list[Any]:
        """`buffers`, with the kernel's tensors in the weights' places, for autograd to find."""
        swaps = {self._indices[name]: tensor for name, tensor in self._shared.items()}
        return [swaps.get(index, buffer) for index, buffer in enumerate(buffers)]

    def borrow(self, buffers: Sequence[Any], with_gradients: bool) -> None:
        """Until `give_back`, the module is in eval mode, and its weights lie in `buffers`."""
        self.give_back()
        swaps = []
        if buffers:
            swaps += [(x, buffers[self._indices[name]]) for name, x in self._shared.items()]
            for view, name, offset in self._views:
                buffer = buffers[self._indices[name]].detach()
                place = view.shape, view.stride(), buffer.storage_offset() + offset
                swaps.append((view, buffer.as_strided(*place)))
        self._borrowed.enter_context(_in_eval_mode(self._module))
        self._borrowed.enter_context(_swapped_data(swaps + self._private, with_gradients))

    def give_back(self) -> None:
        self._borrowed.close()


def modules_used(function: Any, arguments: Callable[[], Sequence[Any]]) -> Any:
    """The modules whose weights a plain function reads, wrapped as one module, or None.

    They are found by a run, because the function may use only a small part of a large model.
    """
    read: list[Any] = []
    modules = modules_in(function)
    buffers = [x for part in modules for x in part.buffers(False) if is_operand(x)]
    before = [buffer.clone() for buffer in buffers]
    with contextlib.suppress(Exception):  # the next run reports it
        with (
            attributes_kept(modules),
            torch.enable_grad(),
            watching_calls(lambda given, _: read.extend(leaves(given, "").values())),
        ):
            result = function(*arguments())
        updated = [x for x, old in zip(buffers, before) if not torch.equal(x, old)]
        return closure_of(function, [*read, *parameters_behind(result)], updated)
    return None


@contextlib.contextmanager
def _in_eval_mode(module: Any) -> Iterator[None]:
    """Dropout is off, and a batch norm uses the statistics that it has."""
    parts = () if module is None or is_closure(module) else module.modules()
    with Undo() as undo:
        for part in (part for part in parts if part.training):
            undo.keep_attributes(part, "training")
            part.training = False
        yield


@contextlib.contextmanager
def _swapped_data(swaps: Iterable[tuple[Any, Any]], with_gradients: bool) -> Iterator[None]:
    """Point each tensor at its replacement's memory, so that closures see the change too."""
    with Undo() as undo:
        for tensor, replacement in swaps:
            _keep_data(tensor, undo)
            tensor.data = replacement
            if tensor.requires_grad and tensor.is_leaf and not with_gradients:
                tensor.requires_grad_(False)
        yield


@contextlib.contextmanager
def attributes_kept(modules: Iterable[Any]) -> Iterator[None]:
    """A forward pass may store a table or a pruned weight, which must not stay in float64."""
    with Undo() as undo:
        for module in modules:  # but a parameter that it makes must stay the same in later runs
            _keep_members(module, [module._buffers], undo)
        yield


def _restore(now: Any, before: Mapping[str, Any]) -> None:
    for name in set(now.keys()) - before.keys():
        del now[name]
    for name, value in before.items():
        if name not in now or now[name] is not value:
            now[name] = value


def keep_modules(functions: Iterable[Any], undo: Undo) -> None:
    """Have `undo` restore every module that `functions` use, whatever a check does to it."""
    functions = list(functions)
    modules = modules_in(functions)
    for module in modules:
        _keep_members(module, [module._parameters, module._buffers], undo)
    # Include plain tensors, since a view of a parameter is swapped along with it.
    weights = {
        id(x): x for x in arrays_of(functions) if modules and torch.is_tensor(x) and is_operand(x)
    }
    weights |= {id(x): x for module in modules for x in module.parameters(False) if is_operand(x)}
    buffers = {id(x): x for module in modules for x in module.buffers(recurse=False)}
    for tensor in (weights | buffers).values():
        _keep_data(tensor, undo)
    for buffer in buffers.values():  # which a forward pass may write to
        buffer.data = buffer.detach().clone()


def _keep_data(tensor: Any, undo: Undo) -> None:
    undo.keep(partial(getattr, tensor, "requires_grad"), tensor.requires_grad_)
    undo.append(partial(setattr, tensor, "data", tensor.data))


def _keep_members(module: Any, tables: Iterable[Any], undo: Undo) -> None:
    kind, attributes = type(module), dict(vars(module))
    before = [(table, dict(table.items())) for table in tables]

    def restore() -> None:
        if type(module) is not kind:  # a lazy module changes class permanently
            return
        if isinstance(module._buffers, dict):  # TorchScript's are not dicts
            _restore(vars(module), attributes)
        for table, tensors in before:
            _restore(table, tensors)

    undo.append(restore)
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
        with _in_eval_mode(module):
            return torch.func.functional_call(holder, renamed, args)

    return call
