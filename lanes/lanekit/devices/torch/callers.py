"""PyTorch as the caller has set it up, for functions that run in the caller's process."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.base import Device
from lanekit.devices.torch.cuda_timer import CudaTimer
from lanekit.devices.torch.device import TorchDevice
from lanekit.devices.torch.tensors import torch
from lanekit.model.errors import UsageError


class CallersTorchDevice(TorchDevice):
    """It changes no setting, cache or statistic. `places` are the devices that tensors are on."""

    is_callers = True

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        pass

    @classmethod
    def default_timeout_s(cls, options: Namespace) -> float:
        return Device.default_timeout_s(options)

    def __init__(self, places: Sequence[Any]) -> None:
        Device.__init__(self)
        self._awaited = [place for place in dict.fromkeys(places) if place.type != "cpu"]
        if others := {place.type for place in self._awaited} - {"cuda", "mps"}:
            raise UsageError(f"tensors on {others.pop()} cannot be awaited; use cpu, cuda or mps")
        self.target = next(iter(self._awaited), torch.device("cpu"))
        self.asynchronous, self._mode = bool(self._awaited), ""
        self._cuda = self.target.type == "cuda"
        self.info = replace(self._describe(), detail="")
        # Events are recorded on the current device only.
        if self._cuda and self._awaited == [torch.device("cuda", torch.cuda.current_device())]:
            self.timer = CudaTimer(torch.cuda, self._evict_if_cold, not torch.version.hip)
            self.has_timer = True
            self.synchronize = torch.cuda.synchronize  # type: ignore[method-assign]

    def synchronize(self) -> None:
        for place in self._awaited:
            if place.type == "cuda":
                torch.cuda.synchronize(place)
            else:
                torch.mps.synchronize()

    def waits_for(self, place: Any) -> bool:
        return place.type == "cpu" or place in self._awaited
