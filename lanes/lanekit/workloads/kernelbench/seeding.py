"""For a problem that draws random numbers in its forward pass, as an LSTM's first state."""

from collections.abc import Callable
from typing import Any

from lanekit.devices.torch.tensors import torch


def _generators() -> tuple[Any, ...]:
    return torch.default_generator, *torch.cuda.default_generators


def generator_states() -> list[bytes]:
    """Two calls from one seed that leave the same states have drawn alike."""
    return [generator.get_state().numpy().tobytes() for generator in _generators()]


def from_seed(seed: int, function: Callable[..., Any], *args: Any) -> Any:
    """This is timed, and `torch.manual_seed` is slow, as it visits every kind of device."""
    for generator in _generators():
        generator.manual_seed(seed)
    return function(*args)
