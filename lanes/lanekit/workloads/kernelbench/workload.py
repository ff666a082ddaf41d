"""A problem as a workload: a function whose kernel is not trusted, and whose inputs are given."""

import contextlib
from collections.abc import Collection, Iterator
from functools import partial

from lanekit.devices.torch.device import TorchDevice
from lanekit.devices.torch.modules import counterparts, weights_of
from lanekit.devices.torch.tensors import torch
from lanekit.judge.base import Advice, BoundKernel
from lanekit.kinds.checks import Case
from lanekit.model.errors import (
    BadReference,
    NothingToVerify,
    NotMeasured,
    Status,
    Unsupported,
    WrongResult,
    one_line,
)
from lanekit.model.fatal import end_if_fatal
from lanekit.model.lazy import Array
from lanekit.model.specs import WorkloadSpec
from lanekit.model.trees import mapped
from lanekit.workloads.base import Context
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.function.weights import ProbedWeights, distance, followed
from lanekit.workloads.function.workload import FunctionWorkload
from lanekit.workloads.kernelbench.example import ProblemExample, is_constant
from lanekit.workloads.kernelbench.importing import Solution
from lanekit.workloads.kernelbench.needs import needs_of
from lanekit.workloads.kernelbench.rebuilding import Builder, RebuildingCall
from lanekit.workloads.kernelbench.seeding import generator_states
from lanekit.workloads.kernelbench.sizing import Sized
from lanekit.workloads.kernelbench.weights import SEED, built, with_weights_of

_ADVICE = Advice(
    to_update="write to another tensor",
    to_declare="--math",
    to_vary="The problem's Model must take other inputs.",
)
_CONSTANT = (
    "the problem verifies nothing: with its weights, its output is the same for all inputs, so a "
    "solution need not compute anything"
)
_DRAWS_DIFFERENTLY = (
    "the reference is at fault, not the kernel: its result depends on random numbers that it draws "
    "in forward, and from the same seed the solution draws others. Draw them with the same calls "
    "to torch, or have get_inputs pass them in"
)
# Limits on the distance between a module's outputs and those of a rebuilt, uncompiled copy.
_SAME, _ALIKE = 1e-5, 0.05


class ProblemWorkload(FunctionWorkload):
    call: RebuildingCall
    _example: ProblemExample

    def __init__(self, call: RebuildingCall) -> None:
        super().__init__(call)
        self.advice = _ADVICE
        self._draws_differently = False
        self._failed: Case | None = None
        if call.example.weights:
            self.fields["weights"] = call.weights_copied or "by seed"

    @contextlib.contextmanager
    def first_checks(self) -> Iterator[None]:
        try:
            self._example.require_same_reference()
            if is_constant(self._example.operation(ProbedWeights())):
                raise NothingToVerify(_CONSTANT)
            yield
        except NothingToVerify as error:  # another round would find the same
            raise NotMeasured(Status.UNSUPPORTED, str(error), {"at_fault": "reference"}) from None
        except WrongResult:
            failed = self._failed
            if self._draws_differently and failed and self._example.depends_on_seed(failed.inputs):
                raise BadReference(_DRAWS_DIFFERENTLY) from None
            raise

    def after_first_call(self) -> None:
        if self._example.seed is not None:
            self._draws_differently = generator_states() != self._example.drawn
        self._example.require_same_reference()

    def hints(self, failed: Case, is_timed: bool) -> Iterator[str]:
        example, solution, self._failed = self._example, self.call.kernel.function, failed
        held = {*weights_of(solution), *counterparts(solution, example.module)}
        changed = example.changed_weights(failed.inputs)
        parts = " ".join(type(part).__name__ for part in example.module.modules())
        if is_timed and ("BatchNorm" in parts or "Dropout" in parts):
            yield "In eval mode, dropout is off and batch norms use running statistics."
        if changed:
            yield "Probes change the weights too."
        suspects = self._changed_in(failed, self._probed.apart) if changed else example.weights
        if lacking := [name for name in suspects if name not in held]:
            yield (
                f"It has no weight such as the problem's {', '.join(lacking[:4])}; keep each as a "
                "parameter or a registered buffer."
            )

    def _find_weights(self, kernel: BoundKernel) -> ProbedWeights:
        """A weight that the kernel ignores in place may still reach it through its constructor."""
        names, in_place = self._example.probed_weights, super()._find_weights(kernel)
        as_built, rebuilt = partial(self._outputs_with, kernel), partial(self._rebuilt_with, kernel)
        always = in_place.always
        # A kernel may read a weight in place, and also keep something computed from it.
        if always and distance(rebuilt(always), as_built(always)) > _SAME:
            always = frozenset()
        if always == names or distance(rebuilt(()), as_built(())) > _ALIKE:
            return in_place
        reached = followed(names - always, rebuilt)
        self.call.repacked = repacked = in_place.apart | reached | (in_place.always - always)
        return ProbedWeights(always, repacked)

    def _rebuilt_with(self, kernel: BoundKernel, changed: Collection[str]) -> list[Array] | None:
        self.call.always_rebuilds = True
        try:
            return self._outputs_with(kernel, changed)
        finally:
            self.call.always_rebuilds = False


def set_up(
    sized: Sized, spec: WorkloadSpec, solution: Solution | None, context: Context
) -> ProblemWorkload:
    """Make its module, inputs and kernel as KernelBench does. With no solution, that is Model."""
    device, phases = context.device, context.phases
    if not isinstance(device, TorchDevice):
        raise Unsupported("KernelBench problems run on torch's own devices only")
    needs_of(sized.footprint, device.info.type).require(device)
    phases.enter("verify", "making inputs")
    try:
        problem = sized.source.as_problem(sized.settings)
        model = kernel = built(problem.Model, problem, device.target, sized.source.cast)
        torch.manual_seed(SEED)
        arguments = mapped(
            tuple(problem.get_inputs()),
            lambda leaf: leaf.detach().to(device.target) if torch.is_tensor(leaf) else leaf,
        )
    except Exception as error:
        end_if_fatal(error, "the problem")
        raise BadReference(f"the problem is at fault: it raised {one_line(error)}") from None
    math = None if device.math == "f32" else device.math
    options = CheckOptions.of(math, False, (), sized.footprint.inplace, seed=0)
    example = ProblemExample(model, arguments, options, spec, sized.footprint, device)
    model_class, weights_copied = problem.Model, ""
    if solution:
        example.remember_reference()
        phases.enter("set-up", "loading the solution")
        with options.float_mode:
            model_class = solution.model_class(sized, problem)
    build = partial(built, model_class, problem, device.target, sized.source.cast)
    builder = Builder(build, weights_of(model))
    if solution:
        with options.float_mode:
            kernel, weights_copied = with_weights_of(model, builder.build, arguments)

    torch.seed()  # a random problem must differ between runs, in any worker
    return ProblemWorkload(RebuildingCall(example, kernel, builder, weights_copied, context))
