"""The usual checks around timing, with the automatic oracle as their judge."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from lanekit.host.memo import Memo
from lanekit.judge.accuracy import Errors
from lanekit.judge.automatic.allowance import STRICT, Style
from lanekit.judge.automatic.operation import Operation, Role
from lanekit.judge.automatic.oracle import AutomaticOracle, Verdict, given_inputs
from lanekit.judge.automatic.probes import Probe
from lanekit.judge.systematic import PROBE_NAME, Leeway, Sample, systematic_error
from lanekit.kinds.checks import Case
from lanekit.kinds.kind import spans
from lanekit.model.dtypes import is_float
from lanekit.model.errors import BadReference, NothingToVerify, WrongResult
from lanekit.model.golden import Golden
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import BLOCK_TIERS
from lanekit.verify.binding import Binding
from lanekit.verify.verifier import ElementVerifier


class AutomaticVerifier(ElementVerifier):
    # How a lane's user declares a tier, and keeps an input from the probes.
    how_to_declare = "`math`"
    how_to_fix = ""
    how_to_change = "Give the kind `probes`, or the input `values`."  # where no probe could
    measures = True  # the rows' error figures

    def __init__(
        self,
        operation: Operation,
        make_oracle: Callable[[], AutomaticOracle],
        binding: Binding,
        tier: str,
        seed: int,
        is_reference: bool,
    ) -> None:
        super().__init__(given_inputs(operation), binding, tier, seed)
        self._operation, self._make_oracle = operation, make_oracle
        self.checked = self.dropped = 0  # probes
        self._has_told = self._failed_control = False
        self._is_reference = is_reference  # which passes, even where it overflows in its own dtypes
        self._kept_probes = Memo("probes", operation.spec.digest)
        stated = self._operation.rtol or self._operation.atol
        self.fields["error_bound"] = "stated" if stated else "automatic"

    @cached_property
    def _oracle(self) -> AutomaticOracle:
        """Making it takes several runs of the reference, which a golden spares."""
        return self._make_oracle()

    def before_timing(self) -> None:
        if not self.golden:
            _ = self._oracle  # a faulty reference shows before the kernel is compiled
        super().before_timing()

    def _check_other_inputs(self) -> None:
        super()._check_other_inputs()
        self.fields |= {"probes_checked": self.checked, "probes_dropped": self.dropped}
        if self._oracle.is_empty:  # its shape is all that can be wrong
            return
        if stuck := [self._operation.name_of(group) for group in self._oracle.stuck]:
            raise NothingToVerify(
                f"nothing was verified: no other values were found for {', '.join(stuck)} on which "
                "the reference is defined and gives another result, so a kernel that ignores "
                f"{'them' if stuck[1:] else 'it'} would pass. {self.how_to_change}"
            )
        if (self._operation.to_change or self._operation.draws) and not self._oracle.varies:
            raise NothingToVerify(
                "the reference's output does not depend on its inputs, so it verifies nothing. "
                "Check the steps before the one that makes it constant"
            )
        if not self._has_told and self.tier not in BLOCK_TIERS:
            raise NothingToVerify(
                "the reference verifies nothing: on every input, its output is zero or is lost in "
                "its own rounding error. Check the steps before the one that cancels"
            )

    def _probes(self, draw: int) -> Iterator[Case]:
        for probe in self._oracle.probes(draw):
            is_excused, self._failed_control = self._failed_control, False
            if probe is None or is_excused:
                self.dropped += 1
            elif not (probe.flag and self._binding.device.lossy):  # block floats have no infinity
                yield probe
            del probe

    def as_golden(self, median_ns: int) -> Golden | None:
        golden = super().as_golden(median_ns)
        if golden and not self.golden and self._kept_probes.is_shared:
            deque(self._probes_again(), 0)  # while the reference's results are still kept
        return golden

    def _probes_again(self) -> Iterator[Case]:
        """Making them takes the oracle, so the run keeps them."""
        operation, is_lossy = self._operation, self._binding.device.lossy
        changes = operation.roles, operation.to_change
        key = operation.spec.name, self.seed, self.tier, is_lossy, changes
        return self._kept_probes.recall_each(
            key, lambda: (Case(probe.name, probe.inputs) for probe in self._probes(0))
        )

    def _unseen(self, trial: int) -> Sequence[Array]:
        inputs = list(self._timed.inputs)
        for index, (x, role) in enumerate(zip(inputs, self._operation.roles) if trial else ()):
            if role in (Role.FREE, Role.WEIGHT, Role.ORDERED):
                inputs[index] = np.asarray(x * (1 - trial / 64), x.dtype)
            elif role in (Role.SHARES, Role.LABELS) and x.ndim:
                inputs[index] = np.roll(x, trial, -1)
            elif draw := self._operation.draws.get(index):
                inputs[index] = draw(np.random.default_rng([self.seed, trial]))
        return inputs

    def _judge(self, case: Case, got: list[Array], when: str, measure: bool = False) -> None:
        assert isinstance(case, Probe)
        self._binding.enter("verify")
        if is_timed := case is self._timed:
            case = self._oracle.timed  # which has the reference's result
        probe = case
        if self._binding.device.lossy:
            probe = replace(case, inputs=self._binding.as_stored(case.inputs))
        verdict = self._oracle.judge(probe, got)
        if verdict.failure and (case.is_control or (self._is_reference and case.style in STRICT)):
            verdict, self._failed_control = Verdict(dropped=True), case.is_control
        if self.measures and (measure or verdict.failure):
            self.fields |= self._errors(probe, got)
        self._oracle.forget(case)
        if verdict.failure:
            notes = [f"{when}on {case.name}: {verdict.failure}."]
            if case.flag:
                raise WrongResult(notes[0])
            if case.style is Style.OVERFLOWING:
                notes.append("Compute squares and sums in float32.")
            elif verdict.looser_tier:
                notes.append(
                    f"It is held to math {self.tier}. If it rounds to {verdict.looser_tier} or "
                    f"coarser on purpose, declare that with {self.how_to_declare}."
                )
            elif case.is_made_up and self.how_to_fix:
                notes.append(self.how_to_fix)
            raise WrongResult(" ".join([*notes, self.how_to_repeat.format(seed=self.seed)]))
        self._has_told |= verdict.telling
        if not is_timed:
            self.checked += not verdict.dropped
            self.dropped += verdict.dropped

    def _check_systematic_error(self, draw: int, when: str) -> None:
        operation = self._operation
        leeway = Leeway(self.tier, not self._oracle.is_linear, operation.rtol, operation.atol)

        def of_kernel(probe: Probe) -> list[Array]:
            with np.errstate(all="ignore"):
                self._run(probe)
            got = self._binding.read(self._outputs)
            self._binding.check_inputs(probe.inputs)
            return got

        def of_reference(probe: Probe) -> list[Array]:
            return operation.reference.native(probe.inputs, operation.spec.outputs)

        def fault_in(run: Callable[[Probe], list[Array]]) -> str | None:
            return systematic_error(self._coarse_draws(draw, run), leeway)

        if not (fault := fault_in(of_kernel)):
            return
        with contextlib.suppress(BadReference):  # it may be written for float64 alone
            if fault_in(of_reference):  # a kernel may use the reference's formula
                return
        repeat = self.how_to_repeat.format(seed=self.seed)
        raise WrongResult(f"{when}on {PROBE_NAME}: {fault}. {repeat}")

    def _coarse_draws(
        self, draw: int, run: Callable[[Probe], list[Array]]
    ) -> Iterator[dict[str, Sample]]:
        for probe in self._oracle.coarse_probes(draw):
            outputs = zip(self._operation.spec.outputs, run(probe), self._oracle.expected(probe))
            yield {
                own.name: Sample.of([(got.reshape(-1), y.reshape(-1))], own.count, self.tier)
                for own, got, y in outputs
                if is_float(own.dtype)
            }
            del probe, outputs

    def _errors(self, probe: Probe, got: list[Array]) -> dict[str, Any]:
        """Over the floating-point elements that are expected to be finite."""
        errors = Errors()
        with np.errstate(all="ignore"):
            for values, expected in zip(got, self._oracle.expected(probe)):
                for span in spans(values.size) if values.dtype.kind == "f" else ():
                    ours, theirs = values.reshape(-1)[span], expected.reshape(-1)[span]
                    if (finite := np.isfinite(theirs)).any():
                        ours, theirs = ours[finite], theirs[finite]
                        errors.add(ours, theirs, np.abs(ours - theirs))
            return errors.fields() if errors.count else {}
