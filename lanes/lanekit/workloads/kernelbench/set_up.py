"""Making a problem's module, inputs and kernel, as KernelBench makes them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from lanekit.authoring.phases import Phases
from lanekit.devices.arrays import is_tensor
from lanekit.devices.base import Device
from lanekit.devices.torch.device import TorchDevice
from lanekit.devices.torch.modules import weights_of
from lanekit.devices.torch.tensors import torch
from lanekit.host.clock import Clock
from lanekit.kinds.checks import Verifier
from lanekit.model.errors import BadReference, Unsupported, one_line
from lanekit.model.specs import WorkloadSpec
from lanekit.model.trees import mapped
from lanekit.verify.binding import Binding
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.kernelbench.call import ProblemBinding
from lanekit.workloads.kernelbench.example import ProblemExample
from lanekit.workloads.kernelbench.importing import Solution
from lanekit.workloads.kernelbench.rebuilding import Builder
from lanekit.workloads.kernelbench.sizing import Sized, refuse_if_too_large
from lanekit.workloads.kernelbench.weights import SEED, built, copy_weights, with_weights_of
from lanekit.workloads.kernelbench.workload import ProblemVerifier


def bind_problem(
    sized: Sized,
    spec: WorkloadSpec,
    solution: Solution | None,
    device: Device,
    phases: Phases,
    clock: Clock,
) -> tuple[Binding, Callable[[int], Verifier]]:
    """Without a solution, the kernel is the problem's own Model."""
    if not isinstance(device, TorchDevice):
        raise Unsupported("KernelBench problems run on torch's own devices only")
    refuse_if_too_large(sized.footprint, device)
    phases.enter("verify", "making inputs")
    try:
        problem = sized.load()
        model = kernel = built(problem.Model, problem, device.target)
        torch.manual_seed(SEED)
        arguments = mapped(
            tuple(problem.get_inputs()),
            lambda leaf: leaf.detach().to(device.target) if is_tensor(leaf) else leaf,
        )
    except Exception as error:
        raise BadReference(f"the problem is at fault: it raised {one_line(error)}") from None
    math = None if device.math == "f32" else device.math
    terms = CheckOptions.of(math, False, (), sized.footprint.inplace, seed=0)
    task, weights_copied = ProblemExample(model, arguments, terms, spec), ""
    model_class = problem.Model
    if solution:
        task.remember_reference()
        phases.enter("set-up", "loading the solution")
        with terms.float_mode:
            model_class = solution.model_class(sized, problem)
    builder = Builder(partial(built, model_class, problem, device.target), weights_of(model))
    if solution:
        with terms.float_mode:
            kernel, weights_copied = with_weights_of(model, builder.build, arguments)

    def rebuild(changed: Mapping[str, Any]) -> Any:
        module = builder.build_around(changed)
        copy_weights(weights_copied, module, model, changed)
        torch.seed()
        return module.requires_grad_(False)

    torch.seed()  # so that a random problem shows, in whichever worker its runs fall
    binding = ProblemBinding(task, kernel, rebuild, device, phases, clock)
    return binding, partial(ProblemVerifier, task, binding, weights_copied)
