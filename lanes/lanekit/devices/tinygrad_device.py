"""Forwards what copies of the released tinylane import."""

from lanekit.devices.tinygrad.device import training_mode

__all__ = ["training_mode"]
