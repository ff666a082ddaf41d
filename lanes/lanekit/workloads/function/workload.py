"""The checks of a caller's function, with the weights that it turns out to follow."""

from collections.abc import Collection, Iterator
from functools import cached_property

from lanekit.judge.automatic.judge import AutomaticVerifier
from lanekit.kinds.checks import Case
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.workloads.function.call import CallBinding
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.options import WEIGHTS
from lanekit.workloads.function.weights import ProbedWeights, followed, is_trivial


class CallVerifier(AutomaticVerifier):
    """With `shared`, the task's other verifiers get what its oracle has computed."""

    how_to_repeat = "Repeat with seed={seed}."

    def __init__(
        self, binding: CallBinding, task: Example, shared: bool = False, seed: int | None = None
    ) -> None:
        self._call_binding, self._task = binding, task
        self._probed = ProbedWeights(always=task.probed_weights)  # until the kernel has been tried
        super().__init__(
            task.operation(self._probed),
            lambda: task.oracle(self._probed, self.seed, shared),
            binding,
            task.tier,
            task.terms.seed if seed is None else seed,
            binding.is_reference,
        )
        or_weights = f', or "{WEIGHTS}",' if task.weights else ""
        self.how_to_fix = self.how_to_change = (
            "If the kernel may rely on an argument's values, "
            f"list its position{or_weights} in `fixed`."
        )

    def _probes(self, draw: int) -> Iterator[Case]:
        self._use(self._weights_to_probe)
        return super()._probes(draw)

    def _probes_again(self) -> Iterator[Case]:
        self._use(self._weights_to_probe)
        return super()._probes_again()

    def _use(self, probed: ProbedWeights) -> None:
        if probed != self._probed:
            self._probed, self._operation = probed, self._task.operation(probed)
            vars(self).pop("_oracle", None)

    @cached_property
    def _weights_to_probe(self) -> ProbedWeights:
        return self._find_weights()

    def _find_weights(self) -> ProbedWeights:
        """A kernel may hold a repacked copy of a weight, and would not see it change."""
        task = self._task
        if not (task.probed_weights and self._call_binding.may_hold_copies()):
            return ProbedWeights(always=task.probed_weights)
        always = followed(task.probed_weights, self._outputs_with)
        others = task.probed_weights - always
        trivial = (name for name in others if is_trivial(task.values[task.weights[name]]))
        return ProbedWeights(always, frozenset(trivial))

    def _outputs_with(self, changed: Collection[str]) -> list[Array] | None:
        try:
            with np.errstate(all="ignore"):
                self._run(Case("other weights", self._task.values_with(changed)))
            return self._binding.read(self._outputs)
        except Exception:  # the probes will report it
            self._binding.check_guards()
            return None

    def _judge_outputs(
        self, case: Case, got: list[Array], when: str, measure: bool = False
    ) -> None:
        try:
            super()._judge_outputs(case, got, when, measure)
        except WrongResult as wrong:
            self._call_binding.restore(self._outputs, self._passed.values)
            raise WrongResult(" ".join([str(wrong), *self._hints(case)])) from None

    def _hints(self, case: Case) -> Iterator[str]:
        if unequal := self._call_binding.unequal:
            yield f"Its weight {unequal[0]} is not the reference's; copy them with load_state_dict."
        elif ignored := self._changed_in(case, self._probed.apart):
            yield (
                f"It does not follow the weight {ignored[0]!r}, whose given values cannot show "
                "whether it is used. If it holds a repacked copy, make that from random or trained "
                "weights."
            )

    def _changed_in(self, case: Case, names: Collection[str]) -> list[str]:
        return [name for name in self._task.changed_weights(case.inputs) if name in names]
