"""Results that are indices. Any index whose value ties with the chosen one is right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lanekit.judge.automatic.axes import shaken
from lanekit.judge.automatic.bounds import IntegerBounds, Locate
from lanekit.judge.automatic.findings import Findings
from lanekit.judge.automatic.trial import Trial
from lanekit.model.lazy import Array, np

_MOST_AXES = 8  # each costs a run of the reference,
_MOST_PAIRS, _MOST_LARGE_PAIRS = 64, 8  # and so does each pair of indices


@dataclass(frozen=True)
class _Candidates:
    """What an output chooses from."""

    count: int
    axes: dict[int, int]  # by input, the axis along which they lie
    is_top_k: bool = False

    def reordered(self, inputs: Sequence[Array], order: Array) -> list[Array]:
        return [x.take(order, self.axes[i]) if i in self.axes else x for i, x in enumerate(inputs)]


class Ties:
    def __init__(self, findings: Findings) -> None:
        self._operation = findings.operation
        self._most_pairs = _MOST_PAIRS if findings.is_small else _MOST_LARGE_PAIRS
        self._found: dict[int, _Candidates | None] = {}

    def impossible_index(
        self, trial: Trial, outside: Sequence[int], got: Sequence[Array], locate: Locate
    ) -> str:
        """Describe an index that no way to break ties could give."""
        for output, candidates in self._indices(trial, outside):
            tensor, y = trial.bounds[output].tensor, got[output]
            expected = trial.bounds[output].expected.reshape(y.shape)
            if (beyond := (y != expected) & ((y < 0) | (y >= candidates.count))).any():
                place = np.argwhere(beyond)[0].tolist()
                return (
                    f"in {tensor.name}, the index at {locate(place)} is {y[tuple(place)]}, "
                    f"and there are {candidates.count} to choose from"
                )
            if candidates.is_top_k and (twice := _has_repeats(y) & ~_has_repeats(expected)).any():
                place = np.argwhere(twice)[0].tolist()
                return f"in {tensor.name}, the row at {locate(place)} has one index twice"
        return ""

    def resolved(
        self, inputs: Sequence[Array], trial: Trial, outside: Sequence[int], got: Sequence[Array]
    ) -> list[Array] | None:
        """`got` with the reference's own choices, if all wrong indices of an output are ties.

        Two candidates tie if swapping them leaves the reference's choice as it is.
        """
        for output, candidates in self._indices(trial, outside):
            y = got[output].reshape(-1)
            expected = trial.bounds[output].expected.reshape(-1)
            wrong = trial.wrong_places(output, got[output])
            pairs = np.unique(np.stack([expected[wrong], y[wrong]], 1), axis=0)
            for chosen, other in np.random.default_rng(0).permutation(pairs)[: self._most_pairs]:
                order = np.arange(candidates.count)
                order[[chosen, other]] = other, chosen
                swapped = self._operation.if_defined(candidates.reordered(inputs, order))
                places = wrong & (expected == chosen) & (y == other)
                if not swapped or np.any(swapped[output].reshape(-1)[places] != chosen):
                    return None
            tied = np.where(wrong, expected, y).reshape(got[output].shape)
            return [*got[:output], tied, *got[output + 1 :]]
        return None

    def _indices(self, trial: Trial, outputs: Sequence[int]) -> Iterator[tuple[int, _Candidates]]:
        for output in outputs:
            if isinstance(bounds := trial.bounds[output], IntegerBounds) and bounds.are_indices:
                if output not in self._found:
                    self._found[output] = self._find(output)
                if (found := self._found[output]) and bounds.expected.max() < found.count:
                    yield output, found

    def _find(self, output: int) -> _Candidates | None:
        """The axes which, if they are rolled, take the reference's choices along."""
        operation, inputs = self._operation, shaken(self._operation)
        if not (outputs := operation.if_defined(inputs)) or (y := outputs[output]).min() < 0:
            return None
        floats = {i: x for i, x in enumerate(inputs) if x.dtype.kind == "f"}
        rank = max((x.ndim for x in floats.values()), default=0)
        is_top_k = y.ndim >= max(rank, 1) and not _has_repeats(y).any()
        guesses: list[_Candidates] = []
        for count in sorted({n for x in floats.values() for n in x.shape if n > y.max()}):
            places = [
                (i, axis) for i, x in floats.items() for axis, n in enumerate(x.shape) if n == count
            ]
            each = [dict(places), *(dict([place]) for place in places if places[1:])]
            guesses += [_Candidates(count, axes, is_top_k) for axes in each]
        for guess in guesses[:_MOST_AXES]:
            rolled = operation.if_defined(guess.reordered(inputs, np.arange(guess.count) - 1))
            if rolled and np.mean(rolled[output] == (y + 1) % guess.count) > 0.5:
                return guess
        return None


def _has_repeats(rows: Array) -> Array:
    ordered = np.sort(rows)
    return np.atleast_1d(np.any(ordered[..., 1:] == ordered[..., :-1], -1))
