"""Right and wrong copies of a torch module, with one torch call changed at a time."""

import copy
import random

import torch

from lanekit.model.trees import leaves
from support.mutants import (
    ARITHMETIC,
    SUMS,
    Decomposing,
    as_tf32,
    at_step,
    on_floats,
    rewritten,
    without,
)

MOST_MUTANTS = 12
LEAST_DIFFERENCE = 1e-6  # of the largest result; less is float32's own rounding
PRODUCTS = {"matmul", "bmm", "mm", "linear"}


def changed(model, wrap):
    """A copy with weights of its own, whose forward pass is `wrap(forward)`."""

    class Changed(type(model)):
        def forward(self, *args):
            return wrap(super().forward)(*args)

    twin = copy.deepcopy(model)
    twin.__class__ = Changed
    return twin


def decomposed(forward):
    def kernel(*args):
        with Decomposing():
            return forward(*args)

    return kernel


def in_float64(forward):
    def kernel(*args):
        wide = copy.deepcopy(forward.__self__).double()
        return on_floats(forward.__func__(wide, *cast(args, torch.float64)), torch.Tensor.float)

    return kernel


def right_copies(model):
    return {
        "copy": copy.deepcopy(model),
        "decomposed": changed(model, decomposed),
        "float64, rounded": changed(model, in_float64),
    }


def cast(args, dtype, change=lambda x: x):
    def leaf(x):
        if not torch.is_tensor(x):
            return x
        return change(x).to(dtype, copy=True) if x.is_floating_point() else x

    return [leaf(x) for x in args]


def doubling(place):
    def change(call, *args):
        if isinstance(place, str):
            return call(*args, **{place: 2 * call.keywords[place]})
        return call(*args[:place], 2 * args[place], *args[place + 1 :])

    return change


def dropping(axis, place):
    return lambda call, x, *rest: call(without(x, axis, place), *rest)


def changes_of(name, keywords, args, result):
    """What can go wrong in one step."""
    found, is_convolution = {}, name.startswith("conv")
    if result.shape == args[0].shape:
        found["skipped"] = lambda call, x, *rest: x.clone()
    for place, value in [*enumerate(args), *keywords.items()]:
        if type(value) is float or (type(value) is int and name in ARITHMETIC):
            found[f"constant {place} doubled"] = doubling(place)
    if (is_convolution or name == "linear") and args[2:] and args[2] is not None:
        found["bias dropped"] = lambda call, x, w, bias, *rest: call(x, w, None, *rest)
    if keywords.get("bias") is not None:
        found["bias dropped"] = lambda call, *args: call(*args, bias=None)
    if is_convolution or name in PRODUCTS:
        found["tf32 operands"] = lambda call, *args: call(*map(as_tf32, args))
    if is_convolution or name in PRODUCTS | SUMS:
        axis = keywords.get("dim", args[1] if args[1:] else None) if name in SUMS else -1
        axis = 1 if is_convolution else axis[-1] if isinstance(axis, tuple | list) else axis
        found["last term dropped"] = dropping(axis, -1)
        found["tail dropped"] = dropping(axis, slice(-7, None))
    found["clamp added"] = lambda call, *args: call(*args).clamp(-20, 20)
    return found


def wrappers(model, args):
    """By name, each turns the forward pass into a mutant."""

    def then(change):
        return lambda forward: lambda *given: on_floats(forward(*given), change)

    def at(step, change):
        return lambda forward: at_step(forward, step, change)

    def record(number, name, call, given):
        result = call(*given)
        if torch.is_tensor(result) and result.is_floating_point():
            for what, change in changes_of(name, call.keywords, given, result).items():
                found[f"{name} {number}: {what}"] = at(number, change)
        return result

    found = {
        "scaled": then(lambda y: y * 1.001),
        "tail lost": then(lambda y: without(y, None, slice(-3, None))),
        "input clamped at 0": lambda forward: lambda x, *rest: forward(x.relu(), *rest),
    }
    rewritten(model.forward, record)(*cast(args, torch.float32))
    return found


def witnesses(model, args):
    """Modules and arguments in float64: the given ones, then other weights, signs and scales."""
    given, trained = (copy.deepcopy(model).double() for _ in range(2))
    for weight in trained.parameters():
        weight += torch.randn_like(weight) * (weight.abs().mean() or 1) / 2
    yield given, cast(args, torch.float64)
    for scale in (1, 100, 0.01):
        yield trained, cast(args, torch.float64, lambda x, scale=scale: scale * torch.randn_like(x))


def results(forward, args):
    return [y.double() for y in leaves(forward(*cast(args, torch.float64)), "").values()]


@torch.no_grad()
def mutants(model, args, seed):
    """By name, a random choice among those that a witness shows to differ from the module."""
    shown = [(*pair, results(*pair)) for pair in witnesses(model, args)]

    def differs(wrap):
        for module, given, expected in shown:
            for got, want in zip(results(wrap(module.forward), given), expected):
                allowed = LEAST_DIFFERENCE * want.abs().max() + 1e-12
                if want.isfinite().all() and not (got - want).abs().max() <= allowed:
                    return True
        return False

    candidates, found = list(wrappers(model, args).items()), {}
    random.Random(seed).shuffle(candidates)
    for name, wrap in candidates:
        if len(found) < MOST_MUTANTS and differs(wrap):
            found[name] = changed(model, wrap)
    return found
