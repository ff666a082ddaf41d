"""The automatic judge of a large operation whose rows are independent."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from lanekit.judge.accuracy import Errors
from lanekit.judge.automatic.judge import AutomaticJudge
from lanekit.judge.automatic.oracle import Verdict
from lanekit.judge.automatic.probe import Probe
from lanekit.judge.automatic.slices import Rows, Slices
from lanekit.model.dtypes import same_bits
from lanekit.model.lazy import Array


@dataclass(frozen=True, kw_only=True)
class _Repeated(Probe):
    of: Probe
    shifts: Array


class SlicedJudge(AutomaticJudge):
    """Its operation is one slice. The kernel always gets the full size, and all of it is judged."""

    def __init__(self, *args: Any, slices: Slices, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._slices, self.timed = slices, replace(self.timed, inputs=slices.given)

    def unseen(self, trial: int) -> Sequence[Array]:
        if not trial:
            return self.timed.inputs
        return self._slices.repeated(super().unseen(trial), self._slices.shifts([trial]))

    def _for_kernel(self, probe: Probe) -> Probe:
        shifts = self._slices.shifts([self.seed, zlib.crc32(probe.name.encode())])
        values = {field.name: getattr(probe, field.name) for field in fields(probe) if field.init}
        values["inputs"] = self._slices.repeated(probe.inputs, shifts)
        return _Repeated(**values, of=probe, shifts=shifts)

    def _for_oracle(self, case: Probe) -> Probe:
        return case.of if isinstance(case, _Repeated) else super()._for_oracle(case)

    def _verdict(
        self, case: Probe, got: list[Array], errors: Errors | None = None, measure: bool = False
    ) -> Verdict:
        is_informative, measured = False, 0
        for probe, rows, outputs in self._slices_to_judge(case, got):
            verdict = self.oracle.judge(probe, outputs, rows.locate)
            if errors and (measure or verdict.failure):
                seen = max(measured - rows.start, 0)  # slices may overlap
                expected = (
                    x.reshape(y.shape) for x, y in zip(self.oracle.expected(probe), outputs)
                )
                errors.add_finite([y[seen:] for y in outputs], [x[seen:] for x in expected])
                measured = rows.stop
            if verdict.failure:
                failure = f"among rows {rows.start} to {rows.stop - 1}, {verdict.failure}"
                return replace(verdict, failure=failure)
            if verdict.dropped:
                return verdict
            is_informative |= verdict.is_informative
        return Verdict(is_informative=is_informative)

    def _slices_to_judge(
        self, case: Probe, got: list[Array]
    ) -> Iterator[tuple[Probe, Rows, list[Array]]]:
        """A repeat is left out if it has the bits of the one that has just passed."""
        if not isinstance(case, _Repeated):
            for rows in self._slices.of_given():
                span = slice(rows.start, rows.stop)
                probe = replace(case, inputs=self._slices.given_rows(span))
                yield probe, rows, [y[span] for y in got]
            return
        passed: list[Array] = []
        for rows, outputs in self._slices.unrolled(got, case.shifts):
            if not (passed and all(map(same_bits, outputs, passed))):
                yield case.of, rows, (passed := outputs)
