"""The automatic judge of a large operation whose rows are independent."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanekit.judge.accuracy import Errors
from lanekit.judge.automatic.judge import AutomaticJudge
from lanekit.judge.automatic.oracle import Verdict
from lanekit.judge.automatic.probe import Probe
from lanekit.judge.automatic.repetition import Repeated, Repetition
from lanekit.judge.automatic.slices import Slices
from lanekit.kinds.checks import Case
from lanekit.model.lazy import Array


class SlicedJudge(AutomaticJudge):
    """Its operation is one slice. The kernel always gets the full size, and all of it is judged."""

    _probes_have_rows = False

    def __init__(self, *args: Any, slices: Slices, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._slices, self.timed = slices, replace(self.timed, inputs=slices.given)
        self.fields["slices"] = slices.cut.slices

    @property
    def _repetition(self) -> Repetition:
        return Repetition(self.oracle, self._slices, self.seed)

    def unseen(self, trial: int) -> Sequence[Array]:
        if (inputs := super().unseen(trial)) is self._operation.timed:
            return self.timed.inputs
        parts = [tuple(inputs)] * self._slices.cut.slices
        return self._slices.joined(parts, self._slices.shifts([trial]))

    def probes(self, draw: int) -> Iterator[Case]:
        for case in super().probes(draw):
            assert isinstance(case, Repeated)
            yield case
            yield from self._repetition.variants(case.parts[0])

    def _for_kernel(self, probe: Probe) -> Probe:
        return self._repetition.repeated(probe)

    def _for_oracle(self, case: Probe) -> Probe:
        return case.parts[0] if isinstance(case, Repeated) else super()._for_oracle(case)

    def _verdict(
        self, case: Probe, got: list[Array], errors: Errors | None = None, measure: bool = False
    ) -> Verdict:
        is_informative, measured = False, 0
        for probe, rows, outputs in self._repetition.cut_up(case, got):
            verdict = self.oracle.judge(probe, outputs, rows.locate)
            if errors and (measure or verdict.failure):
                seen = max(measured - rows.start, 0)  # slices may overlap
                pairs = zip(self.oracle.expected(probe), outputs)
                expected = [x.reshape(y.shape)[seen:] for x, y in pairs]
                errors.add_finite([y[seen:] for y in outputs], expected)
                measured = rows.stop
            if verdict.failure:
                failure = f"among rows {rows.start} to {rows.stop - 1}, {verdict.failure}"
                return replace(verdict, failure=failure)
            if verdict.dropped:
                return verdict
            is_informative |= verdict.is_informative
        return Verdict(is_informative=is_informative)
