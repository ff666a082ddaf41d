"""Forwards what copies of the released asmlane import."""

from lanekit.devices.asm.shipped import ShippedDevice

__all__ = ["ShippedDevice"]
