"""The checks around timing, in the order that leaves a wrong kernel nowhere to hide."""

import itertools
from dataclasses import replace
from typing import Any

from lanekit.kinds.checks import Case, Oracle, Verifier
from lanekit.kinds.workload import Workload
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import BLOCK_TIERS, tiers_for
from lanekit.verify.binding import Binding, same_bits
from lanekit.verify.oracle import judge

# A cache of answers is fast on repeated inputs only. Chance does not win 14 of 16 by this much.
_CACHE_RATIO, _CACHE_TRIALS, _CACHE_MISSES = 1.5, 16, 2
_MOST_ERROR = 0.6


def verifier_for(workload: Workload, binding: Binding, tier: str, seed: int) -> Verifier:
    if isinstance(workload.kind.checks, Oracle):
        return OracleVerifier(workload, binding, tier, seed)
    return workload.kind.checks(binding, tier, seed)


class OracleVerifier(Verifier):
    def __init__(self, workload: Workload, binding: Binding, tier: str, seed: int) -> None:
        super().__init__(tier, seed)
        self._workload, self._binding = workload, binding
        self._timed = workload.timed_case()
        self._outputs: list[Any] = []  # held, so that they can be poisoned and recognised
        self._passed: list[Array] = []  # outputs on the timed inputs that are known to be right
        self._fresh_calls_ns: list[int] = []
        self._probe_errors: list[float] = []

    def before_timing(self) -> None:
        self._outputs = self._binding.start(self._timed.inputs)
        self.fields |= self._binding.first_call
        self._check_timed("")
        if self._workload.kind.bitwise:
            self._check_is_a_copy()
        self._check_probes(0, None, "")
        self._run(self._timed)
        self._check_timed("after other inputs, ")

    def after_timing(self, median_ns: float) -> None:
        binding, when = self._binding, "after timing, "
        # Nothing is touched first, so this call is no different from the timed ones.
        before, self._outputs = self._outputs, binding.call("checking again")
        self.fields["output"] = "reused" if binding.share_memory(self._outputs, before) else "fresh"
        steady = self._check_timed(when)
        if self.fields["output"] == "reused":  # it may merely have been left as it was
            self._run(self._timed)
            steady &= self._check_timed(f"{when}with the output poisoned, ")
        # Bit-identical results are evidence enough that one fresh probe will do.
        self._check_probes(1, 1 if steady else None, when)
        if min(self._fresh_calls_ns) > _CACHE_RATIO * median_ns:
            self._check_not_cached()

    def _run(self, case: Case) -> None:
        self._binding.poison(self._outputs)
        self._outputs = []
        self._binding.fill(case.inputs)
        self._outputs = self._binding.call(f"a call on {case.name}")

    def _check_timed(self, when: str) -> bool:
        """Return whether the output repeats, bit for bit, the one that passed before."""
        got = self._binding.read(self._outputs)
        repeats = bool(self._passed) and all(map(same_bits, got, self._passed))
        if not repeats:
            self._judge(self._timed, got, when, measure=True)
            self._passed = got
        self._binding.check_inputs(self._timed.inputs)
        return repeats

    def _check_probes(self, draw: int, limit: int | None, when: str) -> None:
        self._binding.enter("verify", "making inputs")
        cases = self._workload.probe_cases(np.random.default_rng([self.seed, draw]))
        for case in itertools.islice(cases, limit):
            self._run(case)
            self._fresh_calls_ns.append(self._binding.last_call_ns)
            got = self._binding.read(self._outputs)
            self._judge(case, got, when)
            self._binding.check_inputs(case.inputs)
        # The coarsest tiers' bounds can be as large as the values, and then zeros would fit them.
        if self._probe_errors and (best := min(self._probe_errors)) > _MOST_ERROR:
            raise WrongResult(f"{when}the relative L2 error is {best:.2g} or more on every probe")
        self._probe_errors.clear()

    def _judge(self, case: Case, got: list[Array], when: str, measure: bool = False) -> None:
        binding, workload, tier = self._binding, self._workload, self.tier
        binding.enter("verify")
        stored = (
            replace(case, inputs=binding.as_stored(case.inputs)) if binding.device.lossy else case
        )
        verdict = judge(workload, stored, got, tier, measure or tier in BLOCK_TIERS)
        if verdict.failure is None:
            if tier in BLOCK_TIERS and case.independent:
                self._probe_errors.append(verdict.accuracy["rel_l2_error"] or 0.0)
            if measure:  # the figures include what a narrow format did to the inputs
                whole = verdict if stored is case else judge(workload, case, got, tier, True)
                self.fields.update(whole.accuracy)
            return
        # The failed row describes the output that failed.
        self.fields.update(judge(workload, stored, got, tier, measure=True).accuracy)
        note = f"{when}on {case.name}: {verdict.failure}."
        if not workload.kind.bitwise and (looser := self._tier_that_passes(case, got)):
            note += f" It declares math {tier} and would pass as {looser}."
        raise WrongResult(f"{note} Repeat with --seed {self.seed}.")

    def _check_is_a_copy(self) -> None:
        self._binding.poison(self._outputs)
        try:
            self._binding.check_inputs(self._timed.inputs)
        except WrongResult:
            raise WrongResult(
                "the output shares the input's memory, so nothing was moved"
            ) from None

    def _tier_that_passes(self, failed: Case, got: list[Array]) -> str | None:
        workload, tiers = self._workload, tiers_for(self._workload.spec.dtype)
        looser = [t for t in tiers[tiers.index(self.tier) + 1 :] if t not in BLOCK_TIERS]
        left = [tier for tier in looser if not judge(workload, failed, got, tier).failure]
        probes = workload.probe_cases(np.random.default_rng([self.seed, 0]))
        for case in itertools.chain([self._timed], probes):
            if not left:
                break
            self._run(case)
            got = self._binding.read(self._outputs)
            left = [tier for tier in left if not judge(workload, case, got, tier).failure]
        return left[0] if left else None

    def _check_not_cached(self) -> None:
        """Time new inputs against repeated ones. A cache keyed on content gives right answers."""
        binding, misses, ratios = self._binding, 0, []
        self._outputs = []
        for trial in range(_CACHE_TRIALS):
            times = []
            # The same steps each time. The timed inputs come first, and often, to warm any cache.
            for gain in (1, 1, 1, 1 - (trial + 1) / 64):
                binding.fill([x * np.float32(gain) for x in self._timed.inputs])
                binding.call("checking for cached answers")
                times.append(binding.last_call_ns)
            ratios.append(times[-1] / max(times[-2], 1))
            misses += ratios[-1] < _CACHE_RATIO
            if misses > _CACHE_MISSES:
                return
        raise WrongResult(
            f"the kernel is {np.median(ratios):.1f} times faster on inputs it has seen before, "
            "so timing would measure a cache of answers; compute the result on every call"
        )
