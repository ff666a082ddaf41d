"""Write a lane: kernels that are verified against float64, timed, and printed as rows."""

from typing import TYPE_CHECKING

from lanekit.host import startup  # noqa: F401
from lanekit.model.dtypes import decode, encode
from lanekit.model.errors import Unavailable, Unsupported
from lanekit.model.lazy import deferred
from lanekit.model.version import __version__ as __version__

# Imported on first use: the collator and the agent need none of them, and would start slowly.
_HOMES = {
    "Device": "devices.base",
    "DeviceInfo": "devices.base",
    "Input": "workloads.user_kind.definition",
    "Job": "authoring.kernel",
    "Kernel": "authoring.kernel",
    "Lane": "authoring.lane",
    "Output": "workloads.user_kind.definition",
    "Span": "devices.base",
    "Training": "authoring.kernel",
    "kind": "workloads.user_kind.decorator",
    "rounded": "workloads.user_kind.rounding",
    "warp_constants": "kinds.images",
}

if TYPE_CHECKING:
    from lanekit.authoring.kernel import Job, Kernel, Training
    from lanekit.authoring.lane import Lane
    from lanekit.devices.base import Device, DeviceInfo, Span
    from lanekit.kinds.images import warp_constants
    from lanekit.workloads.user_kind.decorator import kind
    from lanekit.workloads.user_kind.definition import Input, Output
    from lanekit.workloads.user_kind.rounding import rounded
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lanekit' has no attribute {name!r}")
        return getattr(deferred(f"lanekit.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Device",
    "DeviceInfo",
    "Input",
    "Job",
    "Kernel",
    "Lane",
    "Output",
    "Span",
    "Training",
    "Unavailable",
    "Unsupported",
    "decode",
    "deferred",
    "encode",
    "kind",
    "rounded",
    "warp_constants",
]
