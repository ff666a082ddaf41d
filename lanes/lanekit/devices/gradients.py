"""The backward pass of a function, as a function of its own."""

from collections.abc import Callable, Collection, Mapping, Sequence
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
    """Made by running the forward pass. `run` can be repeated, unless it overwrites its data."""

    outputs: Mapping[str, Any]  # of the forward pass
    wanted: Sequence[str]  # the operands whose gradients `run` gives
    run: Callable[[], Any]
    # Waits for the forward pass, where synchronizing the device does not.
    wait: Callable[[], object] = lambda: None

    def run_as_sole_user(self, outputs: Collection[str]) -> Any:
        """As `run`, but nothing else holds these outputs' upstream gradients."""
        return self.run()

    def spoils_for_second_user(self) -> str | None:
        """Run it with each upstream gradient shared. Name an output whose gradient it changes."""
        return None

    def saved_among(self, arrays: Mapping[str, Any]) -> list[str]:
        """Before `run`, name those that the user's own backward code holds, or holds a view of."""
        return []

    def results(self, gradients: Any) -> Named:
        """The forward outputs, and what `run` gave."""
        return Named({**self.outputs, **dict(zip(map(gradient_name, self.wanted), gradients))})


Differentiated = Callable[[list[Any]], BackwardPass]  # runs the forward pass on its operands


def gradient_name(name: str) -> str:
    return f"the gradient of {name}"
