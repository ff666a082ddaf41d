"""The torch modules behind a function, and their weights."""

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lanekit.automatic.arrays import is_array
from lanekit.automatic.source import used_by
from lanekit.calls.places import is_operand
from lanekit.devices.torch.tensors import torch


def is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, torch.nn.Module)


def module_of(function: Any) -> Any:
    """The module that `function` is, is a method of, or was compiled from. Or None."""
    while not is_module(function) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    owner = function if is_module(function) else getattr(function, "__self__", None)
    return getattr(owner, "_orig_mod", owner) if is_module(owner) else None


def is_same_code(function: Any, reference: Any) -> bool:
    """Whether it is the reference, a compiled form of it, or a copy of its module."""
    ours, theirs = inspect.unwrap(function), inspect.unwrap(reference)
    if not (is_module(ours) and is_module(theirs)):
        return bool(ours == theirs)
    forwards = [
        [getattr(part.forward, "__func__", part.forward) for part in module_of(own).modules()]
        for own in (ours, theirs)
    ]
    return forwards[0] == forwards[1]


def closure_of(function: Any, tensors: Iterable[Any]) -> Any:
    """The modules that a plain function takes these tensors from, as one. Or None."""
    wanted = set(map(id, tensors))
    owners = [part for part in modules_in(function) if wanted & set(map(id, _held_by(part)))]
    return torch.nn.ModuleList(owners) if owners else None


def _held_by(module: Any) -> list[Any]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def is_closure(module: Any) -> bool:
    return type(module) is torch.nn.ModuleList  # which nobody can call


def weights_of(module: Any) -> dict[str, Any]:
    """Parameters and buffers."""
    if module is None:
        return {}
    named = dict(module.named_parameters())
    for prefix, part in module.named_modules():
        # A closure is not put into eval mode, so its norms may be updating their statistics.
        if not (is_closure(module) and part.training):
            named |= part.named_buffers(prefix, recurse=False)
    first_names = {id(tensor): name for name, tensor in reversed(named.items())}
    return {n: x for n, x in named.items() if first_names[id(x)] == n and is_operand(x)}


def counterparts(function: Any, reference: Any) -> dict[str, Any]:
    """By the reference's names, the tensors that `function` may read in place of its weights."""
    theirs, module = weights_of(reference), module_of(function)
    if module is not None:
        return _matched(weights_of(module), theirs)
    # It may close over them, or over a copy.
    held = [own for part in modules_in(function) for own in _held_by(part)]
    if set(map(id, held)) & set(map(id, theirs.values())):
        return theirs
    return theirs | _matched({str(index): own for index, own in enumerate(held)}, theirs)


def _matched(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Equal tensors of one name, and then equal ones in order, each of its own kind if it can."""
    named = {
        name: own for name, own in ours.items() if name in theirs and _equal(own, theirs[name])
    }
    spare = [own for name, own in ours.items() if name not in named]
    for same_kind in (True, False):
        for name, tensor in theirs.items():
            fitting = (own for own in spare if not same_kind or type(own) is type(tensor))
            equal = (own for own in fitting if _equal(own, tensor))
            if name not in named and (found := next(equal, None)) is not None:
                named[name], spare = found, [own for own in spare if own is not found]
    return named


def holds_other_arrays(modules: Sequence[Any]) -> bool:
    """Beside its weights, such as a table that it has made from them."""
    known = {id(x) for own in modules for x in _held_by(own)}
    held = used_by([_attributes(own) for own in modules])
    return any(is_array(value) and id(value) not in known for value in held)


def _attributes(module: Any) -> list[Any]:
    return [value for value in vars(module).values() if not callable(value)]


def _equal(a: Any, b: Any) -> bool:
    alike = (a.shape, a.dtype, a.device, a.stride()) == (b.shape, b.dtype, b.device, b.stride())
    return a is b or (alike and torch.equal(a, b))


def modules_in(root: Any) -> list[Any]:
    """Those that `root` uses, with their parts."""
    parts = (part for value in used_by(root) if is_module(value) for part in value.modules())
    return list({id(part): part for part in parts}.values())
