"""A problem's module and inputs on a device, made as KernelBench makes them."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

from lanekit.devices.torch.device import TorchDevice
from lanekit.devices.torch.modules import weights_of
from lanekit.devices.torch.tensors import torch
from lanekit.model.lazy import Array
from lanekit.model.trees import mapped
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.kernelbench.rebuilding import Builder
from lanekit.workloads.kernelbench.script import Script
from lanekit.workloads.kernelbench.weights import SEED, built, result_of


class Instance:
    def __init__(self, source: Script, problem: ModuleType, device: TorchDevice) -> None:
        self.problem, self._math = problem, None if device.math == "f32" else device.math
        self._build = partial(built, problem=problem, place=device.target, cast=source.cast)
        self.model = self._build(problem.Model)
        torch.manual_seed(SEED)
        self.arguments = mapped(
            tuple(problem.get_inputs()),
            lambda leaf: leaf.detach().to(device.target) if torch.is_tensor(leaf) else leaf,
        )

    def options(self, inplace: Sequence[int]) -> CheckOptions:
        return CheckOptions.of(self._math, False, (), inplace, seed=0)

    def builder(self, model_class: Any) -> Builder:
        return Builder(partial(self._build, model_class), weights_of(self.model))

    def result(self) -> list[Array]:
        return result_of(self.model, self.arguments)
