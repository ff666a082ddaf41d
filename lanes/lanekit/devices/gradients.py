"""The backward pass of a function, as a function of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanekit.model.trees import Named


@dataclass(frozen=True)
class ForwardPass:
    """What to differentiate. `wanted` and `upstream` give positions among its operands."""

    run: Callable[[list[Any]], Any]  # takes an array for each operand
    function: Callable[..., Any]  # the user's, which `run` calls
    wanted: Mapping[str, int]  # by name, the operands whose gradients are checked
    upstream: Mapping[str, int]  # by output, the operand that is its gradient
    inplace: Sequence[str]


@dataclass(frozen=True)
class BackwardPass:
    """Made by running the forward pass. `run` can then be called any number of times."""

    outputs: Mapping[str, Any]  # of the forward pass
    wanted: Sequence[str]  # the operands whose gradients `run` gives
    run: Callable[[], Any]
    # Waits for the forward pass, where synchronizing the device does not.
    wait: Callable[[], object] = lambda: None

    def results(self, gradients: Any) -> Named:
        """The forward outputs, and what `run` gave."""
        return Named({**self.outputs, **dict(zip(map(gradient_name, self.wanted), gradients))})


Differentiated = Callable[[list[Any]], BackwardPass]  # runs the forward pass on its operands


def gradient_name(name: str) -> str:
    return f"the gradient of {name}"
