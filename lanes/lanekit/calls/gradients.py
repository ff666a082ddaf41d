"""The backward pass of a torch or JAX function, as a function of its own."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from lanekit.automatic.arrays import as_result, is_tensor
from lanekit.devices.jax.arrays import is_jax, jax
from lanekit.devices.torch.tensors import torch
from lanekit.model.trees import Named, leaves


class BackwardPass:
    """Made by running the forward pass. `run` can then be called any number of times.

    `wanted` are the tensors to differentiate by, and `upstream` the gradients of the outputs.
    An argument that the forward pass has `updated` may be such an output too.
    """

    def __init__(
        self,
        forward: Callable[[], Any],
        wanted: Mapping[str, Any],
        upstream: Mapping[str, Any],
        updated: Mapping[str, Any],
    ) -> None:
        with torch.enable_grad():
            for tensor in wanted.values():
                tensor.requires_grad_()
            self._outputs = leaves(forward(), "out")
            found = {**updated, **self._outputs}
            ends = {name: as_result(found.get(name)) for name in upstream}
        ends = {
            name: end
            for name, end in ends.items()
            if is_tensor(end) and end.requires_grad and end.shape == upstream[name].shape
        }
        self._names = list(wanted)
        self.run: Callable[[], Any] = tuple  # an output that was detached has no gradients
        if ends:
            self.run = partial(
                torch.autograd.grad,
                list(ends.values()),
                list(wanted.values()),
                [upstream[name] for name in ends],
                retain_graph=True,
                allow_unused=True,
            )

    def wait(self) -> None:
        """For the forward pass, where synchronizing the device does not."""

    def results(self, gradients: Any) -> Named:
        """The forward outputs, and what `run` gave."""
        named = zip(map(gradient_name, self._names), gradients)
        return Named({**self._outputs, **dict(named)})


class JaxBackwardPass(BackwardPass):
    """`forward` takes the arrays that are `wanted`."""

    def __init__(
        self,
        forward: Callable[..., Any],
        wanted: Mapping[str, Any],
        upstream: Mapping[str, Any],
        is_jitted: bool,
    ) -> None:
        from lanekit.automatic.jax_precision import widening

        def ends_and_outputs(*arrays: Any) -> tuple[Any, Any]:
            with widening():
                outputs = leaves(forward(*arrays), "out")
            ends = {
                name: end
                for name, end in outputs.items()
                if name in upstream and is_jax(end) and end.shape == upstream[name].shape
            }
            return ends, outputs

        ends, pull, self._outputs = jax.vjp(ends_and_outputs, *wanted.values(), has_aux=True)
        self._names, self._pull = list(wanted), pull
        gradients = {name: upstream[name].astype(ends[name].dtype) for name in ends}
        # Bare, it would transpose the function in Python on every call.
        self.run = (
            partial(_jitted_call(), pull, gradients) if is_jitted else partial(pull, gradients)
        )

    def wait(self) -> None:
        jax.block_until_ready((self._outputs, self._pull))


def writable(tensor: Any) -> tuple[Any, Any]:
    """A leaf to differentiate by, and `tensor`'s memory as its copy. No leaf may be written to."""
    leaf = tensor.detach().clone().requires_grad_()
    with torch.enable_grad():
        return leaf, tensor.detach().copy_(leaf)


@cache
def _jitted_call() -> Any:
    return jax.jit(lambda function, argument: function(argument))


def parameters_behind(result: Any) -> list[Any]:
    """The tensors that a backward pass from `result` would give a gradient."""
    waiting = [own.grad_fn for own in leaves(result, "").values() if is_tensor(own)]
    seen = {}
    while waiting:
        if (node := waiting.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node
            waiting += [following for following, _ in node.next_functions]
    return [node.variable for node in seen.values() if hasattr(node, "variable")]


def gradient_name(name: str) -> str:
    return f"the gradient of {name}"


@contextlib.contextmanager
def graphs_retained() -> Iterator[None]:
    """A compiled backward pass would otherwise overwrite what the forward pass saved."""
    config = sys.modules.get("torch._functorch.config")
    if not hasattr(config, "donated_buffer"):
        yield
        return
    with config.patch(donated_buffer=False):  # type: ignore[union-attr]
        yield
