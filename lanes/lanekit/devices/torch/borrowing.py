"""Borrowing a caller's torch modules, and giving them back as they were."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from lanekit.devices.arrays import framework_named, is_operand
from lanekit.devices.torch.gradients import parameters_behind
from lanekit.devices.torch.modes import Mode, parts_of
from lanekit.devices.torch.modules import (
    arrays_of,
    attributes_kept,
    closure_of,
    counterparts,
    keep_members,
    may_hold_copies,
    module_of,
    modules_in,
    views_of,
    watching_calls,
    weights_of,
)
from lanekit.devices.torch.tensors import torch
from lanekit.model.fatal import suppress_unless_fatal
from lanekit.model.trees import leaves
from lanekit.model.undo import Undo


class KernelWeights:
    """The tensors of a kernel that stand for the weights of the reference's module.

    `indices` gives the place of each weight, by the reference's name, among a call's buffers.
    """

    def __init__(self, kernel: Any, reference: Any, indices: Mapping[str, int]) -> None:
        self._kernel, self._reference, self._indices = kernel, reference, indices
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
        self._mode, self._parts = Mode(), parts_of(kernel) + modules_in(reference)
        self._state: dict[str, tuple[Any, str]] = {}  # by name, its part and its attribute there
        self._lent: dict[str, Any] = {}  # by name, the buffer that stands for it
        self._borrowed = contextlib.ExitStack()

    def follow(self, mode: Mode) -> None:
        """Statistics are matched by name alone too, since any call before the check moved them."""
        self._mode, held = mode, weights_of(self._module)
        for name in set(mode.state).intersection(self.unequal):
            if _form(held[name]) == _form(weights_of(self._reference)[name]):
                self._shared = {n: x for n, x in self._shared.items() if x is not held[name]}
                self._shared[name] = held[name]
                self._private = [pair for pair in self._private if pair[0] is not held[name]]
                self.unequal.remove(name)
        places = {
            id(buffer): (part, attribute)
            for part in self._parts
            for attribute, buffer in part.named_buffers(recurse=False)
        }
        keys = {name: id(self._shared.get(name)) for name in mode.state}
        self._state = {name: places[key] for name, key in keys.items() if key in places}

    def state(self) -> dict[str, Any]:
        """The statistics that its module now has, by the reference's names."""
        return {name: getattr(*place) for name, place in self._state.items()}

    def collect_state(self) -> None:
        """After a call, which may have assigned new tensors instead of writing to the lent ones."""
        for name, now in self.state().items() if self._lent else ():
            lent = self._lent[name]
            if now.data_ptr() != lent.data_ptr() and now.shape == lent.shape:
                lent.data.copy_(now.detach())

    def reset_state(self) -> None:
        """Before a call, point the module at the lent tensors again."""
        for name, lent in self._lent.items():
            self._shared[name].data = lent
            setattr(*self._state[name], self._shared[name])

    def may_hold_copies(self) -> bool:
        tensors = [*self._shared.values(), *(view for view, *_ in self._views)]
        return len(self._shared) != len(self._indices) or may_hold_copies(self._kernel, tensors)

    def among(self, buffers: Sequence[Any]) -> list[Any]:
        """`buffers`, with the kernel's tensors in the weights' places, for autograd to find."""
        swaps = {self._indices[name]: tensor for name, tensor in self._shared.items()}
        return [swaps.get(index, buffer) for index, buffer in enumerate(buffers)]

    def borrow(self, buffers: Sequence[Any], with_gradients: bool) -> None:
        """Until `give_back`, the module is in the check's mode, with its weights in `buffers`."""
        self.give_back()
        swaps = []
        if buffers:
            self._lent = {name: buffers[self._indices[name]] for name in self._state}
            swaps += [(x, buffers[self._indices[name]]) for name, x in self._shared.items()]
            for view, name, offset in self._views:
                buffer = buffers[self._indices[name]].detach()
                place = view.shape, view.stride(), buffer.storage_offset() + offset
                swaps.append((view, buffer.as_strided(*place)))
        self._borrowed.enter_context(self._mode.applied_to(self._parts))
        self._borrowed.enter_context(_swapped_data(swaps + self._private, with_gradients))

    def give_back(self) -> None:
        self.reset_state()
        self._lent = {}
        self._borrowed.close()


def _form(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device


def modules_used(function: Any, arguments: Callable[[], Sequence[Any]]) -> Any:
    """The modules whose weights a plain function reads, wrapped as one module, or None.

    They are found by a run, because the function may use only a small part of a large model.
    """
    read: list[Any] = []
    modules = modules_in(function)
    buffers = [x for part in modules for x in part.buffers(False) if is_operand(x)]
    before = [buffer.clone() for buffer in buffers]
    with suppress_unless_fatal():  # the next run reports it
        with (
            attributes_kept(modules),
            framework_named("torch").precision(wide=False),  # or Dynamo would trace the watcher
            torch.enable_grad(),
            watching_calls(lambda given, _: read.extend(leaves(given, "").values())),
        ):
            result = function(*arguments())
        updated = [x for x, old in zip(buffers, before) if not torch.equal(x, old)]
        return closure_of(function, [*read, *parameters_behind(result)], updated)
    return None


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


def keep_modules(functions: Iterable[Any], undo: Undo) -> None:
    """Have `undo` restore every module that `functions` use, whatever a check does to it."""
    functions = list(functions)
    modules = modules_in(functions)
    for module in modules:
        keep_members(module, [module._parameters, module._buffers], undo)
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


def with_weights(
    function: Callable[..., Any], module: Any, weights: Mapping[str, Any], mode: Mode
) -> Callable[..., Any]:
    """`function` on other weights, while its module's own tensors stay as they are."""
    if module is None:
        return function
    holder = torch.nn.Module()
    holder.inner, holder.forward = module, lambda *args: function(*args)

    def call(*args: Any) -> Any:
        renamed = {f"inner.{n}": x.detach() if n in mode.state else x for n, x in weights.items()}
        with mode.applied_to(module.modules()):
            result = torch.func.functional_call(holder, renamed, args)
        for name in mode.state:  # torch has put any tensor that was assigned into `renamed`
            weights[name].data = renamed[f"inner.{name}"].detach()
        return result

    return call
