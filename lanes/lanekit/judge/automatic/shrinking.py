"""Undoes as much of a failing probe as it can, and says in words what is left."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from lanekit.judge.automatic.allowance import Style
from lanekit.judge.automatic.findings import Findings
from lanekit.judge.automatic.indices import Structure
from lanekit.judge.automatic.moves.move import Step
from lanekit.judge.automatic.probe import Probe, after, holdings_of
from lanekit.judge.automatic.roles import Role
from lanekit.model.lazy import Array, np

_TRIES, _LARGE_TRIES = 48, 6  # each runs the kernel and the reference
_TIGHT = (Style.RANDOM, Style.SPARSE, Style.DOMINATED)  # these hold only for the whole probe
_MOST_LISTED = 8

Item = TypeVar("Item")


class Shrinker:
    """`fails` says whether a probe is in the reference's domain, and the kernel fails on it."""

    def __init__(
        self,
        findings: Findings,
        probe: Probe,
        fails: Callable[[Probe], bool],
        has_rows: bool = True,
    ) -> None:
        self._has_rows = has_rows
        self._findings, self._operation, self._fails = findings, findings.operation, fails
        self._tries = _TRIES if findings.is_small else _LARGE_TRIES
        self.probe = probe

    def shrink(self) -> None:
        self._drop(list(self.probe.steps), self._fails_after)
        changed = sorted(self._changed(), key=lambda i: self.probe.inputs[i].dtype.kind == "f")
        for index in changed:
            if self._operation.roles[index] in (Role.INTEGERS, Role.FREE, Role.WEIGHT):
                self._drop(self._parts(index), partial(self._fails_with, index))
        named, last = self.probe.named_after, self.probe.steps[-1]
        if named and all(step.move.words != named.words for step in self.probe.steps):
            words = last.move.words.format(self._operation.name_of([last.argument.index]))
            self.probe = replace(self.probe, name=f"the probe with {words}")

    def cause(self) -> str:
        """What the probe has that the example lacks."""
        operation, changed = self._operation, self._changed()
        by_words: dict[str, list[int]] = {}
        for step in self.probe.steps:
            index = step.argument.index
            if step.move.holding or (index in changed and step.argument.role is not Role.INTEGERS):
                by_words.setdefault(step.move.words, []).append(index)
        clauses = [
            _described(operation.label_of(i), self.probe.inputs[i], self._findings.structure(i))
            for i in changed
            if operation.roles[i] is Role.INTEGERS
        ]
        things = [words.format(self._listed(indices)) for words, indices in by_words.items()]
        clauses = clauses if self._has_rows else [f"within a slice, {x}" for x in clauses]
        return "; ".join(
            [*clauses, *([f"the input has {', and '.join(things)}"] if things else [])]
        )

    def _listed(self, indices: Sequence[int]) -> str:
        names = [self._operation.label_of(index) + self._where(index) for index in indices[:2]]
        return f"{names[0]} and {len(indices) - 1} more" if indices[2:] else " and ".join(names)

    def _where(self, index: int) -> str:
        parts, x = self._parts(index), self.probe.inputs[index]
        return (
            f"[{parts[0]}]" if self._has_rows and len(parts) == 1 and x.ndim and len(x) > 1 else ""
        )

    def _changed(self) -> list[int]:
        moved = dict.fromkeys(step.argument.index for step in self.probe.steps)
        return [index for index in moved if self._parts(index)]

    def _parts(self, index: int) -> list[int]:
        """The rows of floats, or the elements of integers, that differ from the example's."""
        x, given = (_as_parts(inputs[index]) for inputs in (self.probe.inputs, self.probe.origin))
        return np.flatnonzero(((x != given) & (given == given)).any(1)).tolist()

    def _drop(self, items: list[Item], fails: Callable[[list[Item]], bool]) -> None:
        """Leave out ever shorter runs of the items, for as long as the kernel still fails."""
        length = len(items)
        while length > 1:
            length = (min(length, len(items)) + 1) // 2
            start = 0
            while start < len(items) and length < len(items) and self._tries > 0:
                if fails(rest := items[:start] + items[start + length :]):
                    items = rest
                else:
                    start += length

    def _fails_after(self, steps: Sequence[Step]) -> bool:
        inputs = after(steps, self.probe.origin)
        return self._takes(
            replace(self.probe, inputs=inputs, steps=steps, holdings=holdings_of(steps))
        )

    def _fails_with(self, index: int, parts: list[int]) -> bool:
        inputs = list(self.probe.inputs)
        x = self.probe.origin[index].copy()
        _as_parts(x)[parts] = _as_parts(inputs[index])[parts]
        inputs[index] = x
        if self._operation.roles[index] is Role.INTEGERS and not self._findings.structure(
            index
        ).holds(x):
            return False
        return self._takes(replace(self.probe, inputs=tuple(inputs)))

    def _takes(self, probe: Probe) -> bool:
        self._tries -= 1
        probe = replace(probe, style=Style.GIVEN) if probe.style in _TIGHT else probe
        if is_failing := self._fails(probe):
            self.probe = probe
        return is_failing


def _as_parts(x: Array) -> Array:
    return x.reshape(len(x) if x.ndim and x.dtype.kind == "f" else x.size, -1)


def _described(name: str, x: Array, structure: Structure) -> str:
    shown = f" ({x.tolist()})" if x.ndim and x.size <= _MOST_LISTED else ""
    return f"{name} {next(_facts(x, structure))}{shown}"


def _facts(x: Array, structure: Structure) -> Iterator[str]:
    """What holds for `x` and not for the example, most telling first."""
    given = structure.given
    if structure.has_segments:
        lengths, usual = (y if structure.are_counts else np.diff(y) for y in (x, given))
        if np.count_nonzero(lengths) < np.count_nonzero(usual):
            yield "has an empty segment"
        longest = lengths[lengths > usual.max()]
        yield f"has a segment of length {[*longest, *lengths[lengths != usual]][0]}"
    new = x[x != given]
    (values, counts), (known, usual) = (np.unique(y, return_counts=True) for y in (x, given))
    if len(new) == 1 and new[0] not in known:
        yield f"holds a {new[0]}" if new[0] in (0, 1) else f"holds {new[0]}"
    if usual.max() == 1 < counts.max():
        yield f"repeats the value {values[counts.argmax()]}"
    if usual.min() > 1 and len(unused := np.setdiff1d(known, values)):
        yield f"never holds {unused[0]}"
    if counts.max() > 1.5 * usual.max():
        yield f"holds {values[counts.argmax()]} in {counts.max()} of {x.size} places"
    if 0 in new and 0 not in known:
        yield "holds a 0"
    if np.array_equal(values, known) and np.array_equal(counts, usual):
        yield "is in another order"
    yield f"holds {new[0]} at {np.argwhere(np.atleast_1d(x != given))[0].tolist()}"
