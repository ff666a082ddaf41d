"""Write a lane: kernels that are verified against float64, timed, and printed as rows."""

from typing import TYPE_CHECKING

from lanekit.host import startup  # noqa: F401

# isort: split
from lanekit.authoring.kernel import Job, Kernel, Training
from lanekit.devices.base import Device, DeviceInfo, Span
from lanekit.kinds.images import warp_constants
from lanekit.model.dtypes import decode, encode
from lanekit.model.errors import Unavailable, Unsupported
from lanekit.model.lazy import deferred
from lanekit.model.version import __version__ as __version__

if TYPE_CHECKING:
    from lanekit.authoring.lane import Lane
else:

    def __getattr__(name: str) -> object:
        """`Lane` brings in every device adapter, which would slow the collator's start."""
        if name != "Lane":
            raise AttributeError(f"module 'lanekit' has no attribute {name!r}")
        from lanekit.authoring.lane import Lane

        return Lane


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
