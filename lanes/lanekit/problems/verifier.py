"""A problem's Model or a solution, on the kit's buffers and under the automatic oracle."""

from collections.abc import Iterator
from typing import Any

from lanekit.automatic.oracle import AutomaticOracle
from lanekit.automatic.verifier import AutomaticVerifier
from lanekit.calls.binding import CallBinding
from lanekit.calls.modules import counterparts, weights_of
from lanekit.kinds.checks import Case
from lanekit.model.errors import NothingToVerify, NotMeasured, Status, WrongResult
from lanekit.model.lazy import Array
from lanekit.problems.copies import weights_to_probe
from lanekit.problems.task import ProblemTask, is_constant

_CONSTANT = (
    "the problem verifies nothing: with its weights, its output is the same for all inputs, so a "
    "solution need not compute anything"
)
_FIXED = "the solution may keep a copy of the weights, so it was checked on the problem's own only."


class ProblemBinding(CallBinding):
    how_to_update = "write to another tensor"

    def _bind(self) -> None:
        super()._bind()
        self.function = self.device.bind(self.function, self.arguments)


class ProblemVerifier(AutomaticVerifier):
    """`weights_copied` says how, if the seed was not enough."""

    how_to_declare = "--math"

    def __init__(
        self, task: ProblemTask, binding: CallBinding, weights_copied: str, seed: int
    ) -> None:
        self._task, self._copied = task, weights_copied
        self._model: Any = binding.function
        self._probed, self._is_called = weights_to_probe(self._model, task.module), False
        super().__init__(
            task.probing(self._probed),
            lambda: AutomaticOracle(self._operation, task.tier, seed),
            binding,
            task.tier,
            seed,
            binding.is_reference,
        )

    def before_timing(self) -> None:
        try:
            if not self.precedent:
                self._task.require_same_reference()
                if is_constant(self._task.probing(())):
                    raise NothingToVerify(_CONSTANT)
            super().before_timing()
        except NothingToVerify as error:  # another round would find the same
            raise NotMeasured(Status.UNSUPPORTED, str(error), {"at_fault": "reference"}) from None
        if self._copied:  # choosing how has made the first call
            self.fields.pop("first_call_ns", None)

    def _check_timed(self, when: str) -> bool:
        if not self._is_called:
            self._is_called = True
            self._after_the_first_call()
        return super()._check_timed(when)

    def _after_the_first_call(self) -> None:
        """Which may have patched torch, or kept a copy of the weights."""
        task = self._task
        if not self.precedent:
            task.require_same_reference()
        if (probed := self._probed & weights_to_probe(self._model, task.module)) != self._probed:
            self._probed, self._operation = probed, task.probing(probed)
            vars(self).pop("_oracle", None)
        if task.weights:
            self.fields["weights"] = self._copied or "by seed"
        if task.weights and not probed and self._model is not task.module:
            self.raise_flag("weights-fixed", _FIXED)

    def _judge(self, case: Case, got: list[Array], when: str, measure: bool = False) -> None:
        try:
            super()._judge(case, got, when, measure)
        except WrongResult as wrong:
            raise WrongResult(" ".join([str(wrong), *self._hints(case)])) from None

    def _hints(self, case: Case) -> Iterator[str]:
        model, own = self._task.module, weights_of(self._model)
        shared = counterparts(self._model, model)
        lacking = [name for name in self._task.weights if name not in own and name not in shared]
        parts = " ".join(type(part).__name__ for part in model.modules())
        if case is self._timed and ("BatchNorm" in parts or "Dropout" in parts):
            yield "In eval mode, dropout is off and batch norms use running statistics."
        if case is not self._timed and self._probed:
            yield "Probes change the weights too."
        if lacking and (case is self._timed or self._probed):
            yield f"It has no weight such as the problem's {', '.join(lacking[:4])}."
