"""Backward passes by torch's autograd."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from lanekit.devices.arrays import as_result, framework_of, is_array
from lanekit.devices.gradients import BackwardPass, ForwardPass
from lanekit.model.lazy import deferred
from lanekit.model.trees import BadNesting, leaves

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

    def saved_among(self, arrays: Mapping[str, Any]) -> list[str]:
        """Hooks would see it too, but they turn off autograd's own check of saved tensors."""
        custom = torch.autograd.function.BackwardCFunction
        contexts = [node for node in _nodes_behind(self.ends) if isinstance(node, custom)]
        addresses = [address for context in contexts for address in _addresses_in(context)]
        storages = {name: x.untyped_storage() for name, x in arrays.items() if torch.is_tensor(x)}
        return [
            name
            for name, storage in storages.items()
            if any(0 <= address - storage.data_ptr() < storage.nbytes() for address in addresses)
        ]


def _addresses_in(context: Any) -> Iterator[int]:
    """Of the arrays that a Function's `ctx` holds, by `save_for_backward` or as attributes."""
    try:  # unpacking them would make a checkpoint run its forward pass again
        saved = [packed.data for packed in context._raw_saved_tensors if packed is not None]
    except AttributeError:  # an older torch
        saved = context.saved_tensors
    for held in (*saved, *vars(context).values()):
        with contextlib.suppress(BadNesting, RuntimeError):  # a sparse tensor has no address
            arrays = filter(is_array, leaves(held, "").values())
            yield from filter(None, (framework_of(x).address(x) for x in arrays))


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
    return [node.variable for node in _nodes_behind(result) if hasattr(node, "variable")]


def _nodes_behind(result: Any) -> list[Any]:
    waiting = [leaf.grad_fn for leaf in leaves(result, "").values() if torch.is_tensor(leaf)]
    seen = {}
    while waiting:
        if (node := waiting.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node
            waiting += [following for following, _ in node.next_functions]
    return list(seen.values())
