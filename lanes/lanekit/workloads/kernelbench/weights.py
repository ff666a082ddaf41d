"""Giving a solution its problem's weights."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from lanekit.devices.torch.modules import weights_of
from lanekit.devices.torch.tensors import torch
from lanekit.model.fatal import is_fatal
from lanekit.workloads.kernelbench.footprint import tensors_in
from lanekit.workloads.kernelbench.seeding import from_seed

SEED = 42  # KernelBench's, on which some solutions rely for their weights

Pairs = list[tuple[Any, Any]]  # a solution's weight, and the problem's


def built(model_class: Any, problem: ModuleType, place: Any, cast: Callable[[Any], Any]) -> Any:
    """In KernelBench's order, so that the same seed gives the same weights."""
    torch.manual_seed(SEED)
    arguments = problem.get_init_inputs()
    torch.manual_seed(SEED)
    model = model_class(*arguments)
    cast(model).to(place)  # a solution's own `to` or `train` may return nothing
    model.eval()
    for part in model.modules():  # or may not switch its parts
        part.training = False
    return model


def with_weights_of(
    reference: Any, build: Callable[[], Any], arguments: Sequence[Any]
) -> tuple[Any, str]:
    """A solution with the reference's weights, and how they were copied ("" if seeding sufficed).

    A constructor may have repacked its weights, and a copy would undo that. So where there is a
    choice, each way is tried on a fresh solution, and the one nearest the reference is taken.
    """
    seeded = build()
    ways = [name for name, pairs_of in _WAYS.items() if _differ(pairs_of(seeded, reference))]
    if not ways:
        return seeded, ""
    del seeded

    def given_weights(name: str) -> Any:
        solution = build()
        copy_weights(name, solution, reference, {})
        return solution

    expected = _result(reference, arguments)
    best = min(
        [*ways, "by seed"], key=lambda name: _distance(given_weights(name), arguments, expected)
    )
    return given_weights(best), best


def _differ(pairs: Pairs) -> bool:
    return not all(torch.equal(target, source.to(target)) for target, source in pairs)


def _by_name(solution: Any, reference: Any) -> Pairs:
    sources, targets = weights_of(reference), weights_of(solution)
    pairs = ((target, sources[name]) for name, target in targets.items() if name in sources)
    return [(target, source) for target, source in pairs if target.shape == source.shape]


def _in_order(solution: Any, reference: Any) -> Pairs:
    """Pair by name where possible, and give each other weight the next unused one of its shape."""
    pairs = _by_name(solution, reference)
    taken = {id(weight) for pair in pairs for weight in pair}
    left = [weight for weight in weights_of(reference).values() if id(weight) not in taken]
    more = []
    for target in (weight for weight in weights_of(solution).values() if id(weight) not in taken):
        shapes = [weight.shape for weight in left]
        if target.shape in shapes:
            more.append((target, left.pop(shapes.index(target.shape))))
    return pairs + more if more else []


_WAYS = {"by name": _by_name, "in order": _in_order}


def copy_weights(how: str, solution: Any, reference: Any, values: Mapping[str, Any]) -> None:
    """Copy weights as `with_weights_of` did, overriding some by name with `values`."""
    names = {id(tensor): name for name, tensor in weights_of(reference).items()}
    for target, source in _WAYS[how](solution, reference) if how in _WAYS else ():
        target.detach().copy_(values.get(names[id(source)], source))


def _result(model: Any, arguments: Sequence[Any]) -> list[Any]:
    with torch.no_grad():
        result = from_seed(SEED, model, *copy.deepcopy(arguments))
    return [y.cpu().double() for y in tensors_in(result).values()]


def _distance(solution: Any, arguments: Sequence[Any], expected: list[Any]) -> float:
    try:
        pairs = zip(_result(solution, arguments), expected, strict=True)
        return sum(float((got - want).nan_to_num(math.inf).norm()) for got, want in pairs)
    except Exception as error:  # the checks will report it
        if is_fatal(error):
            raise
        return math.inf
