"""A solution as an evaluator has it: in a process where the problem's Model is never called."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lanekit.devices.torch.device import TorchDevice
from lanekit.devices.torch.own_kernels import uses_own_kernel
from lanekit.devices.torch.tensors import torch
from lanekit.host.float_mode import FloatMode, standard_mode
from lanekit.model.lazy import Array
from lanekit.model.problems import Problem
from lanekit.model.rows import Row
from lanekit.model.specs import TensorSpec
from lanekit.model.wire import with_type
from lanekit.workloads.base import Context, KernelSide
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.function.residence import whole_values
from lanekit.workloads.function.workload import FunctionWorkload
from lanekit.workloads.kernelbench.importing import Solution
from lanekit.workloads.kernelbench.instance import Instance
from lanekit.workloads.kernelbench.rebuilding import RebuildingCall
from lanekit.workloads.kernelbench.script import Script
from lanekit.workloads.kernelbench.weights import Seeded


class _BriefedExample(Example):
    """It is told what another finds by running the reference."""

    def __init__(self, instance: Instance, options: CheckOptions, brief: Row) -> None:
        self._brief = brief
        super().__init__(instance.model, instance.arguments, options)

    def _study(self) -> None:
        self._outputs = with_type(list[TensorSpec], self._brief["outputs"])
        self.values[:], self.slices = whole_values(self.operands, self.values), None
        self.implied_tier = self._brief["implied_tier"]


class LoadedSolution(KernelSide):
    """Loading only imports it, so that many can compile side by side in little memory."""

    def __init__(
        self, problem: Problem, solution: Solution | None, brief: Row, context: Context
    ) -> None:
        self._brief, self._context, self._float_mode = brief, context, FloatMode()
        settings, before, after = ast.literal_eval(brief["sizes"])
        self._source = Script(Path(problem.path), problem.dtype)
        self._problem = self._source.as_problem(settings)
        self._model_class = self._problem.Model
        if solution:
            context.phases.enter("set-up", "loading the solution")
            with self._float_mode:
                self._model_class = solution.model_class(self._problem, before, after)

    def build(self) -> list[str]:
        """Return the ways to give it the problem's weights, if there is a choice."""
        device = self._context.device
        assert isinstance(device, TorchDevice)
        self._context.phases.enter("set-up", "building the solution")
        with standard_mode():
            self._instance = instance = Instance(self._source, self._problem, device)
            options = replace(instance.options(self._brief["inplace"]), float_mode=self._float_mode)
            self._example = _BriefedExample(instance, options, self._brief)
        self._builder = instance.builder(self._model_class)
        with self._float_mode:
            self._seeded = Seeded(instance.model, self._builder.build)
        return self._seeded.ways

    def result_with(self, way: str) -> list[Array]:
        with self._float_mode:
            return self._seeded.result_with(way, self._instance.arguments)

    def set_up(self, way: str) -> bool:
        """Return whether it runs the problem's own code."""
        with self._float_mode:
            kernel = self._seeded.with_weights(way)
        torch.seed()
        example, seed = self._example, self._brief["seed"]
        self._call = RebuildingCall(example, kernel, self._builder, way, self._context, seed)
        self.workload = FunctionWorkload(self._call)
        return self._call.is_reference

    def set_up_as(self, fields: Row) -> Sequence[Array]:
        self.set_up(fields["weights"] if self.build() else "")
        return tuple(self._example.values)

    def uses_own_kernel(self, fills: Sequence[Callable[[], None]]) -> bool | None:
        call = self._call

        def run(fill: Callable[[], None]) -> tuple[Any, Callable[[], Any]]:
            fill()
            function, arguments = call.awaited(), call.arguments
            updated = [arguments[position] for position in self._brief["inplace"]]
            return [arguments, call.weight_buffers()], lambda: [function(*arguments), updated]

        with call.float_mode:
            return uses_own_kernel([partial(run, fill) for fill in fills])
