"""The judge of a built-in kind."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanekit.judge.base import Advice, BoundKernel, Judge, Judgement, unseen_scale
from lanekit.judge.blocks import LEVELS, in_blocks
from lanekit.judge.derived.bounds import judge_outputs, samples_of
from lanekit.judge.systematic import PROBE_NAME, Sample, SystematicTolerance, systematic_error
from lanekit.kinds.checks import Case, Oracle, Reach
from lanekit.kinds.inputs import timed_case
from lanekit.model.dtypes import round_to
from lanekit.model.lazy import Array, np
from lanekit.model.specs import WorkloadSpec
from lanekit.model.tiers import BLOCK_TIERS, looser_tiers

# These kinds are sequences of steps that need not be fused.
_CHAINS = ("ewchain", "softmax", "attention")
# The spacings of a coarse probe's values. The first makes them as large as the timed inputs, and
# the second keeps a softmax from being nearly flat.
_STEPS = (1 / 16, 1 / 4)


class DerivedJudge(Judge):
    def __init__(
        self, kernel: BoundKernel, oracle: Oracle, spec: WorkloadSpec, tier: str, seed: int
    ) -> None:
        super().__init__(kernel, timed_case(spec), tier, seed, Advice())
        self._oracle, self._spec, self.expects_a_copy = oracle, spec, oracle.bitwise

    def probes(self, draw: int) -> Iterator[Case]:
        return self._probes_for(self.tier, draw)

    def unseen(self, trial: int) -> Sequence[Array]:
        return [x * np.float32(unseen_scale(trial)) for x in self.timed.inputs]

    def judge(self, case: Case, got: list[Array], measure: bool) -> Judgement:
        kernel, tier = self._kernel, self.tier
        stored = replace(case, inputs=kernel.as_stored(case.inputs)) if kernel.is_lossy else case
        verdict = self._verdict(stored, got, tier, measure)
        if verdict.fault is None:
            if measure and stored is not case:  # the figures include what storing did to the inputs
                verdict = self._verdict(case, got, tier, measure)
            return Judgement(fields=verdict.fields)
        fields = self._verdict(stored, got, tier, measure=True).fields
        fault = f"on {case.name}: {verdict.fault}."
        may_be_rounding = not self._oracle.bitwise and not case.flag
        if may_be_rounding and (looser := self._tier_that_passes(case, got)):
            fault += f" It declares math {tier} and would pass as {looser}."
        return Judgement(f"{fault} {self._how_to_repeat}", fields)

    def systematic_error(self, draw: int) -> str | None:
        leeway = SystematicTolerance(self.tier, is_chain=self._spec.kind in _CHAINS)
        for step in _STEPS:
            if fault := systematic_error(self._coarse_draws(draw, step), leeway):
                return f"on {PROBE_NAME}: {fault}. {self._how_to_repeat}"
        return None

    def _probes_for(self, tier: str, draw: int) -> Iterator[Case]:
        spec, rng = self._spec, np.random.default_rng([self.seed, draw])
        for case in self._oracle.probes(spec.dims, Reach(spec.dtype, tier), rng):
            pairs = zip(case.inputs, spec.inputs, strict=True)
            inputs = (round_to(x, tensor.dtype) for x, tensor in pairs)
            held = (in_blocks(x, tier) for x in inputs) if tier in BLOCK_TIERS else inputs
            yield replace(case, inputs=tuple(held))

    def _verdict(self, case: Case, got: list[Array], tier: str, measure: bool = False) -> Judgement:
        return judge_outputs(self._oracle, self._spec, case, got, tier, measure)

    def _coarse_draws(self, draw: int, step: float) -> Iterator[dict[str, Sample]]:
        rng = np.random.default_rng([self.seed, draw, LEVELS])
        while True:
            self._kernel.enter("verify", "making inputs")
            levels = (
                rng.integers(-LEVELS, LEVELS + 1, x.shape, np.int8) for x in self.timed.inputs
            )
            case = Case(PROBE_NAME, tuple(x * np.float32(step) for x in levels))
            got = self._kernel.outputs_on(case)
            self._kernel.check_inputs(case.inputs)
            yield samples_of(self._oracle, self._spec, case, got, self.tier)
            del case, got  # free these before the next draw is made

    def _tier_that_passes(self, failed: Case, got: list[Array]) -> str | None:
        looser = looser_tiers(self.tier)
        left = [tier for tier in looser if not self._verdict(failed, got, tier).fault]
        return next(filter(self._passes_as, left), None)

    def _passes_as(self, tier: str) -> bool:
        """Each tier has its own probes, because f16 has less range than the others."""
        probes = (probe for probe in self._probes_for(tier, 0) if not probe.flag)
        return not any(
            self._verdict(case, self._kernel.outputs_on(case), tier).fault
            for case in itertools.chain([self.timed], probes)
        )
