"""Backward passes by torch's autograd."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lanekit.devices.arrays import as_result
from lanekit.devices.gradients import BackwardPass, ForwardPass
from lanekit.model.lazy import deferred
from lanekit.model.trees import leaves

torch = deferred("torch")


def backward_pass(forward: ForwardPass, arrays: list[Any]) -> BackwardPass:
    """An argument that the forward pass updates in place may have an upstream gradient too."""
    arrays, updated, wanted, upstream = list(arrays), {}, forward.wanted, forward.upstream
    for index in wanted.values():  # one tensor in two places would get the sum of their gradients
        if sum(array is arrays[index] for array in arrays) > 1:
            arrays[index] = arrays[index].detach()
    sources = {name: arrays[index] for name, index in wanted.items()}
    with torch.enable_grad():
        for name in sources.keys() & forward.inplace:  # autograd refuses a write to a leaf
            tensor = sources[name].detach()
            sources[name] = tensor.clone().requires_grad_()
            arrays[wanted[name]] = updated[name] = tensor.copy_(sources[name])
        for tensor in sources.values():
            tensor.requires_grad_()
        outputs = leaves(forward.run(arrays), "out")
        ends = {name: as_result((updated | outputs).get(name)) for name in upstream}
    ends = {
        name: end
        for name, end in ends.items()
        if torch.is_tensor(end) and end.requires_grad and end.shape == arrays[upstream[name]].shape
    }
    run: Callable[[], Any] = tuple  # an output that was detached has no gradients
    if ends:
        run = partial(
            torch.autograd.grad,
            list(ends.values()),
            list(sources.values()),
            [arrays[upstream[name]] for name in ends],
            retain_graph=True,
            allow_unused=True,
        )
    return BackwardPass(outputs, list(wanted), run)


def parameters_behind(result: Any) -> list[Any]:
    """The tensors that a backward pass from `result` would give a gradient."""
    waiting = [leaf.grad_fn for leaf in leaves(result, "").values() if torch.is_tensor(leaf)]
    seen = {}
    while waiting:
        if (node := waiting.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node
            waiting += [following for following, _ in node.next_functions]
    return [node.variable for node in seen.values() if hasattr(node, "variable")]
