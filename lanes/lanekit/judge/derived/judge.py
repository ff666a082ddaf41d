"""The verifier of a built-in kind, whose bound and probes are derived by hand."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanekit.judge.blocks import LEVELS, in_blocks
from lanekit.judge.derived.bounds import judge, samples_of
from lanekit.judge.systematic import PROBE_NAME, Leeway, Sample, systematic_error
from lanekit.kinds.checks import Case, Oracle, Verifier
from lanekit.kinds.specs import Workload
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import BLOCK_TIERS, looser_tiers
from lanekit.verify.binding import Binding
from lanekit.verify.verifier import ElementVerifier

# These are many steps in a row, which need not be fused.
_CHAINS = ("ewchain", "softmax", "attention")
# Between a coarse probe's values. The first makes them as large as the timed inputs. With the
# second, a softmax is no longer nearly flat.
_STEPS = (1 / 16, 1 / 4)


def verifier_for(workload: Workload, binding: Binding, tier: str, seed: int) -> Verifier:
    if isinstance(workload.kind.checks, Oracle):
        return DerivedVerifier(workload, binding, tier, seed)
    return workload.kind.checks(binding, tier, seed)


class DerivedVerifier(ElementVerifier):
    def __init__(self, workload: Workload, binding: Binding, tier: str, seed: int) -> None:
        super().__init__(workload.timed_case(), binding, tier, seed)
        self._workload = workload

    def _probes(self, draw: int) -> Iterator[Case]:
        cases = self._workload.probe_cases(np.random.default_rng([self.seed, draw]), self.tier)
        return map(self._in_blocks, cases) if self.tier in BLOCK_TIERS else cases

    def _in_blocks(self, case: Case) -> Case:
        return replace(case, inputs=tuple(in_blocks(x, self.tier) for x in case.inputs))

    def _unseen(self, trial: int) -> Sequence[Array]:
        return [x * np.float32(1 - trial / 64) for x in self._timed.inputs]

    def _check_timed(self, when: str) -> bool:
        is_first = not self._passed.values
        repeats = super()._check_timed(when)
        if is_first and self._workload.kind.bitwise:
            self._check_is_a_copy()
        return repeats

    def _judge(self, case: Case, got: list[Array], when: str, measure: bool = False) -> None:
        binding, workload, tier = self._binding, self._workload, self.tier
        binding.enter("verify")
        stored = (
            replace(case, inputs=binding.as_stored(case.inputs)) if binding.device.lossy else case
        )
        verdict = judge(workload, stored, got, tier, measure)
        if verdict.failure is None:
            if measure:  # the figures include what a narrow format did to the inputs
                whole = verdict if stored is case else judge(workload, case, got, tier, True)
                self.fields.update(whole.accuracy)
            return
        # The failed row describes the output that failed.
        self.fields.update(judge(workload, stored, got, tier, measure=True).accuracy)
        note = f"{when}on {case.name}: {verdict.failure}."
        may_be_rounding = not workload.kind.bitwise and not case.flag
        if may_be_rounding and (looser := self._tier_that_passes(case, got)):
            note += f" It declares math {tier} and would pass as {looser}."
        raise WrongResult(f"{note} {self.how_to_repeat.format(seed=self.seed)}")

    def _check_systematic_error(self, draw: int, when: str) -> None:
        leeway = Leeway(self.tier, is_chain=self._workload.kind.name in _CHAINS)
        repeat = self.how_to_repeat.format(seed=self.seed)
        for step in _STEPS:
            if fault := systematic_error(self._coarse_draws(draw, step), leeway):
                raise WrongResult(f"{when}on {PROBE_NAME}: {fault}. {repeat}")

    def _coarse_draws(self, draw: int, step: float) -> Iterator[dict[str, Sample]]:
        rng = np.random.default_rng([self.seed, draw, LEVELS])
        while True:
            self._binding.enter("verify", "making inputs")
            levels = (
                rng.integers(-LEVELS, LEVELS + 1, x.shape, np.int8) for x in self._timed.inputs
            )
            case = Case(PROBE_NAME, tuple(own * np.float32(step) for own in levels))
            self._run(case)
            got = self._binding.read(self._outputs)
            self._binding.check_inputs(case.inputs)
            yield samples_of(self._workload, case, got, self.tier)
            del case, got  # or two would be in memory while the next is made

    def _check_is_a_copy(self) -> None:
        self._binding.poison(self._outputs)
        try:
            self._binding.check_inputs(self._timed.inputs)
        except WrongResult:
            raise WrongResult(
                "the output shares the input's memory, so nothing was moved"
            ) from None

    def _tier_that_passes(self, failed: Case, got: list[Array]) -> str | None:
        workload, looser = self._workload, looser_tiers(self.tier)
        left = [tier for tier in looser if not judge(workload, failed, got, tier).failure]
        return next(filter(self._passes_as, left), None)

    def _passes_as(self, tier: str) -> bool:
        """Each tier has its own probes, because f16 has less range than the others."""
        probes = self._workload.probe_cases(np.random.default_rng([self.seed, 0]), tier)
        for case in itertools.chain([self._timed], (probe for probe in probes if not probe.flag)):
            self._run(case)
            if judge(self._workload, case, self._binding.read(self._outputs), tier).failure:
                return False
        return True
