"""torchlane, with the sum of 1m elements taking $PERCENT longer."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from lanekit.devices.torch_device import TorchDevice  # type: ignore[attr-defined]
from torchlane import lane

_SHARE = float(os.environ.get("PERCENT", "0")) / 100
_bind = TorchDevice.bind


def bind(device: TorchDevice, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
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


TorchDevice.bind = bind

if __name__ == "__main__":
    lane.main()
