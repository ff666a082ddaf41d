"""Forwards what copies of the released ttnnlane import."""

from lanekit.devices.ttnn.device import TtnnDevice

__all__ = ["TtnnDevice"]
