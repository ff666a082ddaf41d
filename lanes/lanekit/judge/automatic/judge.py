"""The judge of any operation that has a plain reference."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

from lanekit.host.memo import Memo
from lanekit.judge.accuracy import Errors
from lanekit.judge.automatic.allowance import STRICT, Style
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.oracle import AutomaticOracle, Verdict, given_inputs
from lanekit.judge.automatic.probe import Probe
from lanekit.judge.automatic.roles import Role
from lanekit.judge.automatic.shrinking import Shrinker
from lanekit.judge.automatic.unseen import Unseen
from lanekit.judge.base import Advice, BoundKernel, Judge, Judgement
from lanekit.judge.systematic import PROBE_NAME, Sample, SystematicTolerance, systematic_error
from lanekit.kinds.checks import Case
from lanekit.model.dtypes import is_float
from lanekit.model.errors import BadReference, NothingToVerify, one_line
from lanekit.model.fatal import is_fatal
from lanekit.model.lazy import Array, np
from lanekit.model.rows import Row
from lanekit.model.tiers import ACCUMULATORS, BLOCK_TIERS

_NOT_FINITE = (
    "the reference gives no finite value on the given inputs, so they verify nothing. Use inputs "
    "in its domain"
)


class AutomaticJudge(Judge):
    _probes_have_rows = True  # which are the kernel's own, and so can be named in a cause

    def __init__(
        self,
        kernel: BoundKernel,
        operation: Operation,
        tier: str,
        seed: int,
        *,
        advice: Advice,
        oracle_for: Callable[[Operation], AutomaticOracle],
        is_reference: bool,
        to_probe: Callable[[], Operation] | None = None,
        measures: bool = True,
    ) -> None:
        """`to_probe` returns an updated operation after the kernel has run, when it is known which
        inputs the kernel reads. If `measures` is false, no error figures are computed.
        """
        super().__init__(kernel, given_inputs(operation), tier, seed, advice)
        self._operation, self._oracle_for, self._to_probe = operation, oracle_for, to_probe
        self._is_reference = is_reference  # the reference passes even if it overflows natively
        self._measures = measures
        self._probes_checked = self._probes_dropped = 0
        self._has_informative_pass = self._failed_control = False
        self._memo = Memo("probes", operation.spec.digest, operation.timed)
        self.fields["error_bound"] = "stated" if operation.rtol or operation.atol else "automatic"

    @cached_property
    def oracle(self) -> AutomaticOracle:
        """Made lazily, since it takes several runs of the reference that golden outputs avoid."""
        return self._oracle_for(self._operation)

    def prepare(self) -> None:
        _ = self.oracle

    def counts(self) -> Row:
        return {"probes_checked": self._probes_checked, "probes_dropped": self._probes_dropped}

    def require_proof(self) -> None:
        if self.oracle.is_empty:  # only the shape of an empty output can be wrong
            return
        if self.oracle.findings.is_lost and not self._has_informative_pass:
            raise BadReference(_NOT_FINITE)
        floats = (g for g in self.oracle.proof.stuck if self.timed.inputs[min(g)].dtype.kind == "f")
        if stuck := list(map(self._operation.name_of, floats)):
            raise NothingToVerify(
                f"nothing was verified: no other values were found for {', '.join(stuck)} on which "
                "the reference is defined and gives another result, so a kernel that ignores "
                f"{'them' if stuck[1:] else 'it'} would pass. {self._advice.to_vary}"
            )
        if not all(x.size for x in self._operation.timed):  # a sum of nothing is rightly constant
            return
        if self._probes_dropped and not self._probes_checked:
            raise NothingToVerify(
                "nothing was verified: the reference refuses every probe, so a kernel that is "
                f"right only on the given inputs would pass. {self._advice.to_vary}"
            )
        if (self._operation.to_change or self._operation.draws) and not self.oracle.varies:
            raise NothingToVerify(
                "the reference's output does not depend on its inputs, so it verifies nothing. "
                "Check the steps before the one that makes it constant"
            )
        if not self._has_informative_pass and self.tier not in BLOCK_TIERS:
            raise NothingToVerify(
                "the reference verifies nothing: on every input, its output is zero or is lost in "
                "its own rounding error. Check the steps before the one that cancels"
            )

    def probes(self, draw: int) -> Iterator[Case]:
        self._settle_operation()
        for probe in self.oracle.probes(draw):
            is_excused, self._failed_control = self._failed_control, False
            if probe is None or is_excused:
                self._probes_dropped += 1
            elif not (probe.flag and self._kernel.is_lossy):  # block floats have no infinity
                yield self._for_kernel(probe)
            del probe

    def keep_probes(self) -> None:
        if self._memo.is_shared:
            deque(self.kept_probes(), 0)

    def kept_probes(self) -> Iterator[Case]:
        self._settle_operation()
        operation = self._operation
        changes = operation.roles, operation.to_change
        key = operation.spec.name, self.seed, self.tier, self._kernel.is_lossy, changes
        return self._memo.recall_each(
            key, lambda: (Case(x.name, x.inputs, holdings=x.holdings) for x in self.probes(0))
        )

    def _settle_operation(self) -> None:
        to_probe, self._to_probe = self._to_probe, None
        if to_probe and (operation := to_probe()) is not self._operation:
            self._operation = operation
            vars(self).pop("oracle", None)

    def unseen(self, trial: int) -> Sequence[Array]:
        return self._unseen.inputs(trial)

    @cached_property
    def _unseen(self) -> Unseen:
        self._settle_operation()
        return Unseen(self._operation, lambda: self.oracle.findings, self.seed)

    def judge(self, case: Case, got: list[Array], measure: bool) -> Judgement:
        assert isinstance(case, Probe)
        is_timed, errors = case is self.timed, Errors() if self._measures else None
        verdict = self._verdict(case, got, errors, measure)
        case = self._for_oracle(case)
        if verdict.failure and is_timed and self.oracle.findings.is_lost:
            raise BadReference(_NOT_FINITE)
        if verdict.failure and (case.is_control or (self._is_reference and case.style in STRICT)):
            verdict, self._failed_control = Verdict(dropped=True), case.is_control
        with np.errstate(all="ignore"):
            has_figures = errors and errors.count and (measure or verdict.failure)
            fields = errors.fields() if errors and has_figures else {}
        self.oracle.forget(case)
        if verdict.failure:
            return Judgement(self._fault(case, verdict), fields)
        self._has_informative_pass |= verdict.is_informative
        if not is_timed:
            self._probes_checked += not verdict.dropped
            self._probes_dropped += verdict.dropped
        return Judgement(fields=fields)

    def _for_kernel(self, probe: Probe) -> Probe:
        return probe

    def _for_oracle(self, case: Probe) -> Probe:
        """The oracle's copy of the timed inputs holds the reference's result."""
        return self.oracle.timed if case is self.timed else case

    def _verdict(
        self, case: Probe, got: list[Array], errors: Errors | None = None, measure: bool = False
    ) -> Verdict:
        """Adds to `errors` with `measure`, or if there is a failure."""
        stored = self._as_stored(self._for_oracle(case))
        verdict = self.oracle.judge(stored, got)
        if errors and (measure or verdict.failure):
            errors.add_finite(got, self.oracle.expected(stored))
        return verdict

    def excuses_raising(self, case: Case) -> bool:
        is_made_up = isinstance(case, Probe) and case.is_made_up
        is_excused = is_made_up and not self.oracle.is_sound(self._for_oracle(cast(Probe, case)))
        self._probes_dropped += is_excused
        return is_excused

    def raised(self, probe: Probe, error: Exception) -> tuple[Case, str]:
        """As `shrunk`, for a probe on which the kernel has raised."""
        return self.shrunk(probe, raised=True) or (probe, self._fault(probe, _raising(error)))

    def shrunk(self, case: Case, raised: bool = False) -> tuple[Case, str] | None:
        if not (isinstance(case, Probe) and case.steps) or case.flag:
            return None
        verdicts: list[Verdict] = []
        case = self._for_oracle(case)

        # Showing a failure takes a dozen runs of the reference, so a large one gets them only last.
        is_large = not self.oracle.findings.is_small

        def fails(probe: Probe, for_sure: bool = not is_large) -> bool:
            if not self.oracle.admit(probe):
                return False
            if not for_sure:
                probe.trial[0].skip_experiments()
            try:
                got = self._kernel.outputs_on(whole := self._for_kernel(probe))
            except Exception as error:
                if is_fatal(error):
                    raise
                verdict = _raising(error) if raised and self.oracle.is_sound(probe) else Verdict()
            else:
                verdict = Verdict() if raised else self._verdict(whole, got)
            probe.trial.clear()
            verdicts.extend([verdict] if verdict.failure else [])
            return bool(verdict.failure)

        # A kernel that now fails on the example too has state, and would shrink to anything.
        if fails(replace(self.oracle.timed, name=case.name), True) or not fails(replace(case)):
            return None
        shrinker = Shrinker(self.oracle.findings, case, fails, self._probes_have_rows)
        shrinker.shrink()
        if is_large and not fails(shrinker.probe, for_sure=True):
            return None
        fault = self._fault(shrinker.probe, verdicts[-1], shrinker.cause())
        return self._for_kernel(shrinker.probe), fault

    def _as_stored(self, probe: Probe) -> Probe:
        if not self._kernel.is_lossy:
            return probe
        return replace(probe, inputs=self._kernel.as_stored(probe.inputs))

    def _fault(self, probe: Probe, verdict: Verdict, cause: str = "") -> str:
        cause = cause and f"It is right on the given inputs, and wrong once {cause}."
        notes = () if probe.flag else (cause, self._remedy(probe, verdict), self._how_to_repeat)
        return " ".join([f"on {probe.name}: {verdict.failure}.", *filter(None, notes)])

    def _remedy(self, probe: Probe, verdict: Verdict) -> str:
        if probe.style is Style.OVERFLOWING:
            return "Compute squares and sums in float32."
        if remedies := [step.move.remedy for step in probe.steps if step.move.remedy]:
            return remedies[0]
        if probe.style is Style.TINY:
            return f"Look at each epsilon, and at sums that lose small terms. {self._advice.to_fix}"
        if verdict.looser_tiers:
            ways = (
                f"adds in Ada's or Hopper's fp8 tensor cores (math {tier})"
                if tier in ACCUMULATORS
                else f"rounds to {tier} or coarser on purpose"
                for tier in verdict.looser_tiers
            )
            return (
                f"It is held to math {self.tier}. If it {', or '.join(ways)}, declare that with "
                f"{self._advice.to_declare}."
            )
        is_upstream = {step.argument.role for step in probe.steps} == {Role.UPSTREAM}
        return self._advice.to_fix if probe.is_made_up and not is_upstream else ""

    def systematic_error(self, draw: int) -> str | None:
        operation = self._operation
        leeway = SystematicTolerance(
            self.tier, not self.oracle.findings.is_linear, operation.rtol, operation.atol
        )
        if not (fault := systematic_error(self._coarse_draws(draw, of_kernel=True), leeway)):
            return None
        with contextlib.suppress(BadReference):  # it may be written for float64 alone
            if systematic_error(self._coarse_draws(draw, of_kernel=False), leeway):
                return None  # a kernel may use the reference's formula
        return f"on {PROBE_NAME}: {fault}. {self._how_to_repeat}"

    def _coarse_draws(self, draw: int, of_kernel: bool) -> Iterator[dict[str, Sample]]:
        """Samples of the kernel's results, or else of the reference's in its own dtypes."""
        for probe in self.oracle.coarse_probes(draw):
            if of_kernel:
                results = self._kernel.outputs_on(probe)
                self._kernel.check_inputs(probe.inputs)
            else:
                results = self._operation.native(probe.inputs)
            outputs = zip(self._operation.spec.outputs, results, self.oracle.expected(probe))
            yield {
                tensor.name: Sample.of([(got.reshape(-1), y.reshape(-1))], tensor.count, self.tier)
                for tensor, got, y in outputs
                if is_float(tensor.dtype)
            }
            del probe, results, outputs


def _raising(error: Exception) -> Verdict:
    return Verdict(f"the kernel raised {one_line(error)}")
