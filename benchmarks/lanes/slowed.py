"""torchlane of any release, with the sum of 1m elements taking $PERCENT longer."""

import importlib
import os
import runpy
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lanekit

_KIT = Path(lanekit.__file__).parent
_MODULE = "torch.device" if (_KIT / "devices/torch").is_dir() else "torch_device"
_DEVICE = importlib.import_module(f"lanekit.devices.{_MODULE}").TorchDevice
_SHARE = float(os.environ.get("PERCENT", "0")) / 100
_bind = _DEVICE.bind


def bind(device: object, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    bound = _bind(device, function, arguments)
    if arguments[0].numel() != 1 << 20:
        return bound

    def slowed(x: Any) -> Any:
        began = time.perf_counter_ns()
        result = bound(x)
        ended = time.perf_counter_ns()
        while time.perf_counter_ns() < ended + _SHARE * (ended - began):
            pass
        return result

    return slowed


if __name__ == "__main__":
    _DEVICE.bind = bind
    runpy.run_path(str(_KIT.parent / "torchlane.py"), run_name="__main__")
