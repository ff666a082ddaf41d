"""Right and wrong kernels that are generated from a function, one torch call at a time."""

from functools import partial

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lanekit.model.trees import leaves, mapped
from support import right_kernels as right

POINTWISE = {
    "abs", "exp", "log", "log1p", "neg", "relu", "rsqrt", "sigmoid", "sqrt", "tanh", "clamp_max",
}  # fmt: skip
ARITHMETIC = {"add", "sub", "mul", "div", "rsub", "truediv"}
SUMS = {"sum", "mean"}


class Rewriting(TorchFunctionMode):
    """`rewrite(number, name, call, args)` gives the result of each call on a float tensor."""

    def __init__(self, rewrite):
        super().__init__()
        self.rewrite, self.count = rewrite, 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        call = partial(func, **kwargs or {})
        if not (args and isinstance(args[0], torch.Tensor) and args[0].is_floating_point()):
            return call(*args)
        self.count += 1
        return self.rewrite(self.count, func.__name__.strip("_"), call, args)


class Decomposing(TorchDispatchMode):
    """Replaces each step that computes something, and that torch can decompose."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        table = torch._decomp.decomposition_table
        if func in table and not func.is_view:
            result = table[func](*args, **kwargs or {})
            if result is not NotImplemented:
                self.count += 1
                return result
        return func(*args, **kwargs or {})


def rewritten(function, rewrite):
    def kernel(*args):
        with Rewriting(rewrite):
            return function(*args)

    return kernel


def at_step(function, step, change):
    def rewrite(number, name, call, args):
        return change(call, *args) if number == step else call(*args)

    return rewritten(function, rewrite)


def on_floats(result, change):
    return mapped(result, lambda y: change(y) if y.is_floating_point() else y)


def instead(x, values):
    """`values`, with the gradient of `x`."""
    return values.to(x.dtype) + (x - x.detach()) if x.requires_grad else values.to(x.dtype)


def fused(function):
    """Float32 inside, rounded once at the end."""

    def kernel(*args):
        result = function(*on_floats(args, torch.Tensor.float))
        return on_floats(result, lambda y: y.to(args[0].dtype))

    return kernel


def reordered(function, order):
    """Each sum is added up in float32 in this order, and each product in blocks of k."""

    def rewrite(number, name, call, args):
        x, result = args[0], call(*args)
        if name in SUMS:
            terms = x.detach().float().movedim(args[1], -1) if args[1:] else x.detach().float()
            total = torch.from_numpy(np.array(order(terms.reshape(result.numel(), -1).numpy())))
            total = total / (x.numel() // result.numel()) if name == "mean" else total
            return instead(result, total.reshape(result.shape))
        if name == "matmul":
            step = 1 if x.shape[-1] < 200 else 16
            a, b = x.detach().float(), args[1].detach().float()
            starts = range(0, x.shape[-1], step)[:: -1 if order is right.backwards else 1]
            return instead(
                result, sum(a[..., k : k + step] @ b[..., k : k + step, :] for k in starts)
            )
        return result

    return rewritten(function, rewrite)


def right_pairs(operation):
    """By name, a kernel and its reference. Either way of writing it may be the reference."""
    steps, other = operation.steps, operation.other
    pairs = {"other": (other, steps), "steps": (steps, other), "fused": (fused(steps), steps)}
    for order in (right.sequential, right.backwards, right.lanes):
        pairs[order.__name__] = (reordered(steps, order), steps)
    pairs["fused and sequential"] = (fused(reordered(steps, right.sequential)), other)
    return pairs


def as_tf32(x):
    if not (isinstance(x, torch.Tensor) and x.is_floating_point()):
        return x
    bits = x.detach().float().contiguous().view(torch.int32)
    return instead(x, ((bits + 0x1000) & ~0x1FFF).view(torch.float32))


def without(x, axis, place):
    """Zeros in a part of an axis, or of the flattened tensor."""
    keep = torch.ones(x.numel() if axis is None else x.shape[axis], dtype=x.dtype)
    keep[place] = 0
    if axis is None:
        return x * keep.reshape(x.shape)
    return (x.movedim(axis, -1) * keep).movedim(-1, axis)


def drops(place):
    def change(call, x, *rest):
        axis = rest[0] if rest else None
        return call(without(x, -1 if isinstance(axis, torch.Tensor) else axis, place), *rest)

    return change


def narrow_accumulator(call, x, *rest):
    """Rounded to bfloat16 after each of up to 4,096 runs of terms."""
    result = call(x, *rest)
    terms = (x.movedim(rest[0], -1) if rest else x).reshape(result.numel(), -1).detach()
    total = torch.zeros(len(terms), dtype=torch.bfloat16)
    for run in terms.chunk(4096, -1):
        total = (total + run.float().sum(-1)).bfloat16()
    is_mean = call(torch.ones_like(x), *rest).max() < 1.5
    return instead(
        result, (total.double() / (terms.shape[1] if is_mean else 1)).reshape(result.shape)
    )


def changes_of(name, args, narrow):
    """What can go wrong in one step."""
    found = {}
    if name in POINTWISE | ARITHMETIC:
        found["skipped"] = lambda call, x, *rest: x + 0 * call(x, *rest).nan_to_num().clamp(-1, 1)
    if name in ARITHMETIC and isinstance(args[1], float):
        found["constant doubled"] = lambda call, x, constant: call(x, 2 * constant)
    if name in SUMS | {"matmul"}:
        found["last term dropped"] = drops(-1)
        found["first term dropped"] = drops(0)
        found["tail dropped"] = drops(slice(-7, None))
    if name in SUMS and not narrow:
        found["bf16 accumulator"] = narrow_accumulator
    if name in SUMS | {"matmul"} and not narrow:
        found["tf32 operands"] = lambda call, *args: call(*map(as_tf32, args))
    if name == "amax":
        found["no shift"] = lambda call, *args: 0 * call(*args)
    return found


def mutants(operation, args):
    """By name, kernels that differ from the operation. Those that do not are left out."""
    function, narrow, steps = operation.steps, args[0].dtype != torch.float32, []

    def record(number, name, call, own):
        steps.append((number, name, own))
        return call(*own)

    def then(change):
        return lambda *own: mapped(function(*own), change)

    rewritten(function, record)(*args)
    gain = 1.1 if narrow else 1.001
    found = {
        "zeros": then(lambda y: y * 0),
        "scaled": lambda *own: on_floats(function(*own), lambda y: y * gain),
        "tail lost": then(lambda y: without(y, None, slice(-3, None))),
    }
    if not narrow:
        found["tf32 inputs"] = lambda *own: function(*map(as_tf32, own))
    for number, name, own in steps:
        for what, change in changes_of(name, own, narrow).items():
            found[f"{name} {number}: {what}"] = at_step(function, number, change)
    return {
        name: kernel
        for name, kernel in found.items()
        if name.endswith("no shift") or differs(kernel, function, args)
    }


def differs(kernel, function, args):
    """In float64, on the arguments or on their negatives."""
    for sign in (1, -1):
        wide = on_floats(args, lambda x: x.double() * (sign if x.isfinite().all() else 1))  # noqa: B023
        pairs = zip(leaves(kernel(*wide), "").values(), leaves(function(*wide), "").values())
        if not all(torch.allclose(a.double(), b.double(), 1e-9, 0, True) for a, b in pairs):
            return True
    return False
