"""Write a lane: kernels that are verified against float64, timed, and printed as rows."""

from lanekit.devices.base import Device, DeviceInfo, Span
from lanekit.errors import Unavailable, Unsupported
from lanekit.kernel import Job, Kernel, Training
from lanekit.kinds.images import warp_constants
from lanekit.lane import Lane
from lanekit.lazy import deferred
from lanekit.precision import decode, encode

__version__ = "0.1.0"

__all__ = [
    "Device",
    "DeviceInfo",
    "Job",
    "Kernel",
    "Lane",
    "Span",
    "Training",
    "Unavailable",
    "Unsupported",
    "decode",
    "deferred",
    "encode",
    "warp_constants",
]
