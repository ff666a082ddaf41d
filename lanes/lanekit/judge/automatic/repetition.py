"""Makes full-size probes from those of one slice, and cuts their outputs up for the oracle."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from lanekit.judge.automatic.moves.discrete import REDRAWN
from lanekit.judge.automatic.moves.move import Step
from lanekit.judge.automatic.oracle import AutomaticOracle
from lanekit.judge.automatic.probe import Probe, after
from lanekit.judge.automatic.roles import Role
from lanekit.judge.automatic.slices import Rows, Slices
from lanekit.model.dtypes import same_bits
from lanekit.model.lazy import Array, np


class _Lone(Probe):
    """Only the first slice holds it. A kernel that groups rows by index then gets small groups."""


class _Redrawn(Probe):
    """Each slice draws its own indices, so that as many are distinct as at full size."""


@dataclass(frozen=True, kw_only=True)
class Repeated(Probe):
    parts: Sequence[Probe]  # what each slice holds; the first is the probe that it was made from
    shifts: Array


@dataclass(frozen=True)
class Repetition:
    oracle: AutomaticOracle  # of one slice
    slices: Slices
    seed: int

    def variants(self, probe: Probe) -> Iterator[Repeated]:
        """Further ways to spread a probe of indices, since repeats alone limit their counts."""
        if steps := self._steps_of_indices(probe):
            yield self.repeated(_Lone(**_fields_of(probe, name=f"{probe.name}, in one slice")))
        if any(step.move is REDRAWN for step in steps):
            yield self.repeated(_Redrawn(**_fields_of(probe, name=f"{probe.name} for each slice")))

    def repeated(self, probe: Probe) -> Repeated:
        others = range(1, self.slices.cut.slices)
        if isinstance(probe, _Redrawn):
            parts = [probe, *(self._redrawn(probe, number) for number in others)]
        else:
            rest = self._commonest_row(probe) if isinstance(probe, _Lone) else probe
            parts = [probe, *(rest for _ in others)]
        shifts = self.slices.shifts([self.seed, zlib.crc32(probe.name.encode())])
        inputs = self.slices.joined([part.inputs for part in parts], shifts)
        return Repeated(**_fields_of(probe, inputs=inputs), parts=parts, shifts=shifts)

    def cut_up(
        self, case: Probe, got: Sequence[Array]
    ) -> Iterator[tuple[Probe, Rows, list[Array]]]:
        """Each slice's probe and outputs, but for a repeat that has the bits of the last one."""
        if not isinstance(case, Repeated):
            for rows in self.slices.of_given():
                span = slice(rows.start, rows.stop)
                probe = replace(case, inputs=self.slices.given_rows(span), is_part=True)
                yield probe, rows, [y[span] for y in got]
            return
        last: tuple[Probe, list[Array]] | None = None
        for probe, (rows, outputs) in zip(case.parts, self.slices.unrolled(got, case.shifts)):
            if last and last[0] is not probe and last[0] is not case.parts[0]:
                self.oracle.forget(last[0])
            if not (last and last[0] is probe and all(map(same_bits, outputs, last[1]))):
                yield probe, rows, outputs
            last = probe, outputs

    def _steps_of_indices(self, probe: Probe) -> list[Step]:
        steps = (step for step in probe.steps if step.argument.index in self.slices.cut.inputs)
        return [step for step in steps if step.argument.role is Role.INTEGERS and step.move.change]

    def _redrawn(self, probe: Probe, number: int) -> Probe:
        if number == self.slices.cut.slices - 1 and self.slices.cut.count % self.slices.cut.rows:
            number -= 1  # a short slice is filled up from the one before it
        steps = [replace(x, seed=(*x.seed, number)) for x in self._steps_of_indices(probe)]
        return self._if_admitted(probe, after(steps, probe.inputs))

    def _commonest_row(self, probe: Probe) -> Probe:
        """A slice in which every row is the one that has the probe's most frequent index."""
        for x in (probe.inputs[step.argument.index] for step in self._steps_of_indices(probe)):
            _, rows, counts = np.unique(x, axis=0, return_index=True, return_counts=True)
            same, cut = np.full(len(x), rows[counts.argmax()]), self.slices.cut.inputs
            inputs = (y[same] if index in cut else y for index, y in enumerate(probe.inputs))
            return self._if_admitted(probe, tuple(inputs))
        return probe

    def _if_admitted(self, probe: Probe, inputs: tuple[Array, ...]) -> Probe:
        is_admitted = self.oracle.admit(other := replace(probe, inputs=inputs))
        other.trial.clear()  # there may be one for each slice
        return other if is_admitted else probe


def _fields_of(probe: Probe, **changes: Any) -> dict[str, Any]:
    return {x.name: getattr(probe, x.name) for x in fields(Probe) if x.init} | changes
