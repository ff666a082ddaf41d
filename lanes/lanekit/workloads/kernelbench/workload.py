"""A problem's Model or a solution, under the automatic oracle."""

from collections.abc import Collection, Iterator

from lanekit.devices.torch.modules import counterparts, weights_of
from lanekit.judge.automatic.judge import AutomaticVerifier
from lanekit.kinds.checks import Case
from lanekit.model.errors import NothingToVerify, NotMeasured, Status
from lanekit.model.lazy import Array
from lanekit.workloads.function.weights import ProbedWeights, distance, followed
from lanekit.workloads.function.workload import CallVerifier
from lanekit.workloads.kernelbench.call import ProblemBinding
from lanekit.workloads.kernelbench.example import ProblemExample, is_constant

_CONSTANT = (
    "the problem verifies nothing: with its weights, its output is the same for all inputs, so a "
    "solution need not compute anything"
)
# Distances between a module and one that was built again, which is never compiled.
_SAME, _ALIKE = 1e-5, 0.05


class ProblemVerifier(CallVerifier):
    """`weights_copied` says how, if the seed was not enough."""

    how_to_declare = "--math"
    how_to_repeat = AutomaticVerifier.how_to_repeat

    def __init__(
        self, task: ProblemExample, binding: ProblemBinding, weights_copied: str, seed: int
    ) -> None:
        super().__init__(binding, task, seed=seed)
        self._problem, self._solution, self._copied = task, binding, weights_copied
        self.how_to_fix, self.how_to_change = "", "The problem's Model must take other inputs."
        self._is_called = False

    def before_timing(self) -> None:
        try:
            if not self.golden:
                self._problem.require_same_reference()
                if is_constant(self._problem.operation(ProbedWeights())):
                    raise NothingToVerify(_CONSTANT)
            super().before_timing()
        except NothingToVerify as error:  # another round would find the same
            raise NotMeasured(Status.UNSUPPORTED, str(error), {"at_fault": "reference"}) from None
        if self._copied:  # choosing how has made the first call
            self.fields.pop("first_call_ns", None)

    def _check_timed(self, when: str) -> bool:
        if not (self._is_called or self.golden):  # the first call may have patched torch
            self._problem.require_same_reference()
        self._is_called = True
        if self._task.weights:
            self.fields["weights"] = self._copied or "by seed"
        return super()._check_timed(when)

    def _find_weights(self) -> ProbedWeights:
        """Those that it does not follow in place may still reach it through its constructor."""
        names, in_place = self._task.probed_weights, super()._find_weights()
        always = in_place.always
        # It may read a weight, and also keep something that it has made from it.
        if always and distance(self._rebuilt_with(always), self._outputs_with(always)) > _SAME:
            always = frozenset()
        if always == names or distance(self._rebuilt_with(()), self._outputs_with(())) > _ALIKE:
            return in_place
        reached = followed(names - always, self._rebuilt_with)
        self._solution.repacked = in_place.apart | reached | (in_place.always - always)
        return ProbedWeights(always, self._solution.repacked)

    def _rebuilt_with(self, changed: Collection[str]) -> list[Array] | None:
        self._solution.always_rebuilds = True
        try:
            return self._outputs_with(changed)
        finally:
            self._solution.always_rebuilds = False

    def _hints(self, case: Case) -> Iterator[str]:
        model, solution = self._task.module, self._solution.module
        held = {*weights_of(solution), *counterparts(solution, model)}
        changed = self._task.changed_weights(case.inputs)
        parts = " ".join(type(part).__name__ for part in model.modules())
        if case is self._timed and ("BatchNorm" in parts or "Dropout" in parts):
            yield "In eval mode, dropout is off and batch norms use running statistics."
        if changed:
            yield "Probes change the weights too."
        suspects = self._changed_in(case, self._probed.apart) if changed else self._task.weights
        if lacking := [name for name in suspects if name not in held]:
            yield (
                f"It has no weight such as the problem's {', '.join(lacking[:4])}; keep each as a "
                "parameter or a registered buffer."
            )
