"""Forwards what copies of the released ttnnlane import."""

from lanekit.devices.ttnn.options import tier_of

__all__ = ["tier_of"]
