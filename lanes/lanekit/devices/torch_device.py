"""Forwards what copies of the released torchlane import."""

from lanekit.devices.torch.tensors import from_host

__all__ = ["from_host"]
