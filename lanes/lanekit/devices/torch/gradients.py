"""Backward passes by torch's autograd."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from lanekit.devices.arrays import as_result
from lanekit.devices.gradients import BackwardPass, ForwardPass
from lanekit.model.lazy import deferred
from lanekit.model.trees import leaves

torch = deferred("torch")


@dataclass(frozen=True, kw_only=True)
class _Graph(BackwardPass):
    """A product with 1 gives the node before it a gradient that only autograd holds."""

    ends: Mapping[str, Any]  # the outputs that have an upstream gradient
    sources: list[Any]
    upstream: list[Any]

    def run_as_sole_user(self, outputs: Collection[str]) -> Any:
        with torch.enable_grad():
            ends = [end * 1 if name in outputs else end for name, end in self.ends.items()]
        return _pull_back(ends, self.sources, self.upstream)()

    def spoils_for_second_user(self) -> str | None:
        """A sum hands one tensor to both its terms. A residual's is read last, the worse order."""
        residuals = [torch.zeros_like(end, requires_grad=True) for end in self.ends.values()]
        with torch.enable_grad():
            sums = [(end + residual) * 1 for end, residual in zip(self.ends.values(), residuals)]
        gradients = _pull_back(sums, residuals + self.sources, self.upstream)()
        for name, got, sent in zip(self.ends, gradients, self.upstream):
            if not torch.equal(got, sent.to(got)):
                return name
        return None


def _pull_back(ends: list[Any], sources: list[Any], upstream: list[Any]) -> Callable[[], Any]:
    if not ends:  # an output that was detached has no gradients
        return tuple
    grad = torch.autograd.grad
    return partial(grad, ends, sources, upstream, retain_graph=True, allow_unused=True)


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
    inputs, sent = list(sources.values()), [arrays[upstream[name]] for name in ends]
    run = _pull_back(list(ends.values()), inputs, sent)
    return _Graph(outputs, list(wanted), run, ends=ends, sources=inputs, upstream=sent)


def parameters_behind(result: Any) -> list[Any]:
    """The tensors that a backward pass from `result` would give a gradient."""
    waiting = [leaf.grad_fn for leaf in leaves(result, "").values() if torch.is_tensor(leaf)]
    seen = {}
    while waiting:
        if (node := waiting.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node
            waiting += [following for following, _ in node.next_functions]
    return [node.variable for node in seen.values() if hasattr(node, "variable")]
