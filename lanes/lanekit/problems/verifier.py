"""A problem's Model or a solution, on the kit's buffers and under the automatic oracle."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

from lanekit.automatic.arrays import is_array
from lanekit.automatic.operation import Operation, Role
from lanekit.automatic.oracle import AutomaticOracle
from lanekit.automatic.probes import Domain, Probes
from lanekit.automatic.reference import Reference
from lanekit.automatic.source import used_by
from lanekit.automatic.verifier import AutomaticVerifier
from lanekit.calls.binding import CallBinding
from lanekit.calls.modules import counterparts
from lanekit.calls.task import Task, Terms
from lanekit.host.memo import Memo
from lanekit.kinds.checks import Case
from lanekit.model.errors import BadReference, NothingToVerify, NotMeasured, Status, WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.specs import WorkloadSpec

_CONSTANT = (
    "the problem verifies nothing: with its weights, its output is the same for all inputs, so a "
    "solution need not compute anything"
)


class ProblemTask(Task):
    def __init__(self, model: Any, arguments: Any, terms: Terms, spec: WorkloadSpec) -> None:
        self._memo = Memo(spec.name, spec.digest)
        super().__init__(model, arguments, terms)
        self.spec = replace(self.spec, name=spec.name, digest=spec.digest)

    def _reference(self) -> Reference:
        """What a problem leaves in its arguments is no part of its result."""
        return replace(super()._reference(), inplace=(), memo=self._memo, advice="")


class ProblemBinding(CallBinding):
    how_to_update = "write to another tensor"

    def _bind(self) -> None:
        super()._bind()
        self.function = self.device.bind(self.function, self.arguments)


class ProblemVerifier(AutomaticVerifier):
    """`weights_copied` says how, if the seed was not enough."""

    def __init__(self, task: Task, binding: CallBinding, weights_copied: str, seed: int) -> None:
        self._task, self._copied = task, weights_copied
        self._model: Any = binding.function
        self._weights_vary, self._is_called = self._may_vary_weights(), False
        operation, tier = task.operation(self._weights_vary), task.tier
        super().__init__(
            operation,
            lambda: AutomaticOracle(self._operation, tier, seed),
            binding,
            tier,
            seed,
            binding.is_reference,
        )

    def before_timing(self) -> None:
        try:
            if not self.precedent and _is_constant(self._task.operation(weights_vary=False)):
                raise NothingToVerify(_CONSTANT)
            super().before_timing()
        except NothingToVerify as error:  # another round would find the same
            raise NotMeasured(Status.UNSUPPORTED, str(error), {"at_fault": "reference"}) from None
        if self._copied:  # choosing how has made the first call
            self.fields.pop("first_call_ns", None)

    def _may_vary_weights(self) -> bool:
        """Not if the kernel may hold a copy of them, in a global or folded into compiled code."""
        classes = [type(part) for part in self._model.modules()]
        is_frozen = getattr(sys.modules.get("torch._inductor.config"), "freezing", False)
        has_globals = any(map(is_array, used_by(classes)))
        return self._task.weights_may_vary(self._model) and not (is_frozen or has_globals)

    def _check_timed(self, when: str) -> bool:
        if not self._is_called:  # the first call may have kept a copy
            self._is_called = True
            if self._weights_vary and not self._may_vary_weights():
                self._weights_vary, self._operation = False, self._task.operation(False)
                vars(self).pop("_oracle", None)
            if self._task.weights:
                self.fields["weights"] = self._copied or "by seed"
                self.fields["weights_probed"] = self._weights_vary
        return super()._check_timed(when)

    def _judge(self, case: Case, got: list[Array], when: str, measure: bool = False) -> None:
        try:
            super()._judge(case, got, when, measure)
        except WrongResult as wrong:
            raise WrongResult(" ".join([str(wrong), *self._hints(case)])) from None

    def _hints(self, case: Case) -> list[str]:
        if case is not self._timed:
            return ["Probes change the weights too."] if self._weights_vary else []
        hints, parts = [], " ".join(type(part).__name__ for part in self._task.module.modules())
        if "BatchNorm" in parts or "Dropout" in parts:
            hints.append("In eval mode, dropout is off and batch norms use running statistics.")
        if len(counterparts(self._model, self._task.module)) < len(self._task.weights):
            names = ", ".join(list(self._task.weights)[:4])
            hints.append(f"To be given the problem's weights, hold them under its names: {names}.")
        return hints


def _is_constant(operation: Operation) -> bool:
    """Whether other inputs move the output by no more than its own rounding does."""
    if Role.FREE not in operation.roles:
        return False
    reference, outputs = operation.reference, operation.spec.outputs
    probes = Probes(operation, np.random.default_rng(0), "f32")
    domain = Domain(frozenset(probes.free))
    expected = reference.exact(operation.timed, outputs)
    noise = _largest_gaps(reference.native(operation.timed, outputs), expected)
    large = partial(probes.large, which=probes.free[0])
    for make in (probes.random, probes.negative, probes.tiny, large):
        try:
            gaps = _largest_gaps(reference.exact(make(domain), outputs), expected)
        except BadReference:  # it has looked at its inputs, and refused them
            return False
        if not all(gap <= own < np.inf for gap, own in zip(gaps, noise)):
            return False
    return True


def _largest_gaps(ours: list[Array], theirs: list[Array]) -> list[float]:
    with np.errstate(all="ignore"):
        gaps = (np.subtract(a, b, dtype=np.float64) for a, b in zip(ours, theirs))
        return [float(np.abs(gap).max(initial=0)) for gap in gaps]
