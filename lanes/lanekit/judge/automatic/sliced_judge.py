"""The automatic judge of a large operation whose rows are independent."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from lanekit.judge.accuracy import Errors
from lanekit.judge.automatic.judge import AutomaticJudge
from lanekit.judge.automatic.oracle import Verdict
from lanekit.judge.automatic.probe import Probe
from lanekit.judge.automatic.roles import Role
from lanekit.judge.automatic.slices import Rows, Slices
from lanekit.kinds.checks import Case
from lanekit.model.dtypes import same_bits
from lanekit.model.lazy import Array, np


class _Lone(Probe):
    """Only the first slice holds it. A kernel that groups rows by index then gets small groups."""


@dataclass(frozen=True, kw_only=True)
class _Repeated(Probe):
    of: Probe
    rest: Probe  # what the slices after the first hold
    shifts: Array


class SlicedJudge(AutomaticJudge):
    """Its operation is one slice. The kernel always gets the full size, and all of it is judged."""

    def __init__(self, *args: Any, slices: Slices, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._slices, self.timed = slices, replace(self.timed, inputs=slices.given)
        self.fields["slices"] = slices.cut.slices

    def unseen(self, trial: int) -> Sequence[Array]:
        if not trial:
            return self.timed.inputs
        return self._slices.repeated(super().unseen(trial), self._slices.shifts([trial]))

    def probes(self, draw: int) -> Iterator[Case]:
        for case in super().probes(draw):
            yield case
            if isinstance(case, _Repeated) and self._moved_indices(case.of):
                name = f"{case.name}, in one slice"
                yield self._for_kernel(_Lone(**_fields_of(case.of, name=name)))

    def _moved_indices(self, probe: Probe) -> list[Array]:
        arguments = (step.argument for step in probe.steps if step.move.change)
        return [probe.inputs[x.index] for x in arguments if x.role is Role.INTEGERS]

    def _for_kernel(self, probe: Probe) -> Probe:
        shifts = self._slices.shifts([self.seed, zlib.crc32(probe.name.encode())])
        rest = self._commonest_row(probe) if isinstance(probe, _Lone) else probe
        inputs = self._slices.repeated(rest.inputs, shifts, probe.inputs)
        return _Repeated(**_fields_of(probe, inputs=inputs), of=probe, rest=rest, shifts=shifts)

    def _commonest_row(self, probe: Probe) -> Probe:
        """A slice in which every row is the one that has the probe's most frequent index."""
        for x in self._moved_indices(probe)[-1:]:
            _, rows, counts = np.unique(x, axis=0, return_index=True, return_counts=True)
            same, cut = np.full(len(x), rows[counts.argmax()]), self._slices.cut
            inputs = (y[same] if index in cut.inputs else y for index, y in enumerate(probe.inputs))
            if self.oracle.admit(rest := replace(probe, inputs=tuple(inputs))):
                return rest
        return probe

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
            probe = case.rest if rows.start else case.of
            if not (passed and all(map(same_bits, outputs, passed))):
                yield probe, rows, outputs
            passed = outputs if probe is case.rest else []


def _fields_of(probe: Probe, **changes: Any) -> dict[str, Any]:
    return {
        field.name: getattr(probe, field.name) for field in fields(Probe) if field.init
    } | changes
