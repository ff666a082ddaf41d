"""Making a problem's module, inputs and kernel, as KernelBench makes them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.devices.torch.device import TorchDevice
from lanekit.devices.torch.modules import weights_of
from lanekit.devices.torch.tensors import torch
from lanekit.model.errors import BadReference, Unsupported, one_line
from lanekit.model.specs import WorkloadSpec
from lanekit.model.trees import mapped
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.kernelbench.call import RebuildingCall
from lanekit.workloads.kernelbench.example import ProblemExample
from lanekit.workloads.kernelbench.importing import Solution
from lanekit.workloads.kernelbench.rebuilding import Builder
from lanekit.workloads.kernelbench.sizing import Sized, refuse_if_too_large
from lanekit.workloads.kernelbench.weights import SEED, built, copy_weights, with_weights_of
from lanekit.workloads.kernelbench.workload import ProblemWorkload


def set_up(
    sized: Sized,
    spec: WorkloadSpec,
    solution: Solution | None,
    device: Device,
    phases: Phases,
) -> ProblemWorkload:
    """Without a solution, the kernel is the problem's own Model."""
    if not isinstance(device, TorchDevice):
        raise Unsupported("KernelBench problems run on torch's own devices only")
    refuse_if_too_large(sized.footprint, device)
    phases.enter("verify", "making inputs")
    try:
        problem = sized.source.as_problem(sized.settings)
        model = kernel = built(problem.Model, problem, device.target)
        torch.manual_seed(SEED)
        arguments = mapped(
            tuple(problem.get_inputs()),
            lambda leaf: leaf.detach().to(device.target) if torch.is_tensor(leaf) else leaf,
        )
    except Exception as error:
        raise BadReference(f"the problem is at fault: it raised {one_line(error)}") from None
    math = None if device.math == "f32" else device.math
    options = CheckOptions.of(math, False, (), sized.footprint.inplace, seed=0)
    example, weights_copied = ProblemExample(model, arguments, options, spec), ""
    model_class = problem.Model
    if solution:
        example.remember_reference()
        phases.enter("set-up", "loading the solution")
        with options.float_mode:
            model_class = solution.model_class(sized, problem)
    builder = Builder(partial(built, model_class, problem, device.target), weights_of(model))
    if solution:
        with options.float_mode:
            kernel, weights_copied = with_weights_of(model, builder.build, arguments)

    def rebuild(changed: Mapping[str, Any]) -> Any:
        module = builder.build_around(changed)
        copy_weights(weights_copied, module, model, changed)
        torch.seed()
        return module.requires_grad_(False)

    torch.seed()  # a random problem must differ between runs, in any worker
    return ProblemWorkload(RebuildingCall(example, kernel, rebuild, device, phases), weights_copied)
