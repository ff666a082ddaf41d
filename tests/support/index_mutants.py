"""A kernel that takes indices, its mutants, and the hard inputs that tell them apart."""

import inspect
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from lanekit.model.trees import leaves

HARD_INPUTS = 40
MOST_MUTANTS = 15
SWAPPED = {"lt": torch.le, "le": torch.lt, "gt": torch.ge, "ge": torch.gt}
# These only pass on what another step has computed.
PASSED_ON = {"view", "view_as", "reshape", "flatten", "expand", "expand_as", "to", "long", "get"}


@dataclass(frozen=True)
class Indexed:
    reference: object
    kernel: object  # right, unless its keyword `bug` is one of `bugs`
    bugs: tuple
    example: object  # gives ordinary arguments, as torch tensors
    harden: object  # from those, other valid arguments of the same shapes
    other: object = None  # a second right kernel
    keywords: dict = field(default_factory=dict)
    convert: object = torch.clone  # to the kernel's framework

    def arguments(self, seed):
        torch.manual_seed(seed)
        return tuple(map(self.convert, self.example()))

    def hard_arguments(self):
        torch.manual_seed(0)
        return [self.harden(*self.example()) for _ in range(HARD_INPUTS)]

    def right_kernels(self):
        return {"kernel": self.kernel} | ({"other": self.other} if self.other else {})

    def results(self, function, tensors):
        """In float64 where the framework has it, and with the arguments that are written to."""
        args = [self.convert(x.double() if x.is_floating_point() else x.clone()) for x in tensors]
        with np.errstate(all="ignore"):
            results = [function(*args), [args[n] for n in self.keywords.get("inplace", ())]]
        return [np.asarray(y) for y in leaves(results, "").values() if y is not None]

    def agrees(self, kernel, tensors, expected):
        try:
            got = self.results(kernel, tensors)
        except Exception:
            return False
        return all(
            a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-4 * np.abs(b).max())
            for a, b in zip(got, expected, strict=True)
        )


@dataclass(frozen=True)
class Mutant:
    make: object  # a fresh kernel, for some keep state
    is_generated: bool
    is_hidden: bool  # it is right on the example


def mutants(indexed, seed):
    """Those that differ from the reference on the example or on a hard input, by name.

    Generated ones fill up to MOST_MUTANTS, and those that the example hides come first.
    """
    hard = indexed.hard_arguments()
    torch.manual_seed(seed)
    inputs = [indexed.example(), *hard]
    expected = [indexed.results(indexed.reference, tensors) for tensors in inputs]

    def differing(makers, is_generated):
        for name, make in makers.items():
            verdicts = map(partial(indexed.agrees, make()), inputs, expected)
            is_hidden = next(verdicts)
            if not (is_hidden and all(verdicts)):
                yield name, Mutant(make, is_generated, is_hidden)

    written = {bug: partial(partial, indexed.kernel, bug=bug) for bug in indexed.bugs}
    written["stale plan"] = partial(with_stale_plan, indexed.kernel)
    found = dict(differing(written, False))
    generated = list(differing(generated_from(indexed, inputs[0]), True))
    np.random.default_rng(seed).shuffle(generated)
    generated.sort(key=lambda pair: not pair[1].is_hidden)
    return found | dict(generated[: max(MOST_MUTANTS - len(found), 0)])


def with_stale_plan(kernel):
    """It keeps the integers of its first call."""
    plan = {}

    def stale(*args):
        for place, x in enumerate(args):
            if "int" in str(x.dtype) and place not in plan:
                plan[place] = x + 0
        return kernel(*(plan.get(place, x) for place, x in enumerate(args)))

    return stale


class Changing(TorchFunctionMode):
    """Changes the calls of one name on one line of the kernel, as an edit of its source would."""

    def __init__(self, site=None, change=None):
        super().__init__()
        self.site, self.change, self.found = site, change, {}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        call, frame = partial(func, **kwargs or {}), inspect.currentframe().f_back
        result, name = call(*args), func.__name__.strip("_")
        if not torch.is_tensor(result) or result.is_floating_point() or name in PASSED_ON:
            return result
        while frame.f_globals["__name__"].startswith("torch"):
            frame = frame.f_back
        site = f"{name} on line {frame.f_lineno}"
        self.found[site] = changes_of(name, result)
        return self.change(result, *args) if site == self.site else result


def changes_of(name, result):
    if name in SWAPPED:
        return {f"{SWAPPED[name].__name__} instead": lambda y, *args: SWAPPED[name](*args)}
    if result.dtype == torch.bool:
        return {}
    found = {
        "+1": lambda y, *args: y + 1,
        "-1": lambda y, *args: y - 1,
        "8 bits": lambda y, *args: y.to(torch.uint8).to(y.dtype),
    }
    if name.startswith("clamp"):
        found["skipped"] = lambda y, x, *rest: x
    return found


def generated_from(indexed, tensors):
    def changed(site, change):
        def kernel(*args):
            with Changing(site, change):
                return indexed.kernel(*args)

        return kernel

    args = [indexed.convert(x) for x in tensors]
    with Changing() as mode:
        indexed.kernel(*args)
    return {
        f"{site}: {what}": partial(changed, site, change)
        for site, changes in mode.found.items()
        for what, change in changes.items()
    }


# Parts of hard inputs.


def chance(share=0.5):
    return torch.rand(()).item() < share


def ragged(count, most, least=0):
    """Lengths, of which about a third are at the ends of their range."""
    ends = torch.tensor([least, 1, most - 1, most])[torch.randint(4, (count,))]
    return torch.where(torch.rand(count) < 0.35, ends, torch.randint(least, most + 1, (count,)))


def cut(total, count):
    """Offsets of `count` segments. Some are empty or of one, and one may take everything."""
    inner = torch.randint(total + 1, (count - 1,))
    if chance(0.3):
        inner[1] = min(inner[0] + 1, total)
    if chance():
        inner = torch.cat([inner[:2], torch.tensor([0, total])])[torch.randint(4, (count - 1,))]
    return torch.cat([torch.tensor([0]), inner.sort()[0], torch.tensor([total])])


def skewed(values, count):
    """Labels, of which some are common and others never come."""
    return torch.multinomial((6 * torch.rand(()) * torch.randn(values)).softmax(0), count, True)


def narrowed(index):
    return index % 256
