"""Forwards what copies of the released tinylane import."""

from typing import Any

from lanekit.model.lazy import deferred

tinygrad, helpers = deferred("tinygrad"), deferred("tinygrad.helpers")


def training_mode() -> Any:
    """The context that tinygrad's optimizers need."""
    return helpers.Context(TRAINING=1) if hasattr(helpers, "TRAINING") else tinygrad.Tensor.train()
