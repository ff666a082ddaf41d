"""Moves of integers and masks.

An integer move takes no heed of structure, which is restored after it. So "all 0" gives offsets
one segment that takes everything, and gives each row of top-k choices the same experts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from lanekit.judge.automatic.indices import Structure
from lanekit.judge.automatic.moves.move import Argument, Move, in_turn
from lanekit.judge.automatic.roles import Role, is_diagonal
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator


def _of_integers(words: str, draw: Callable[[Array, Structure, Generator], Array]) -> Move:
    def change(x: Array, argument: Argument, rng: Generator) -> Array:
        structure = argument.findings.structure(argument.index)
        return structure.moved(x, lambda values: np.asarray(draw(values, structure, rng)))

    return Move(words, change, [Role.INTEGERS])


def _drawn(x: Array, structure: Structure, rng: Generator, least: int | None = None) -> Array:
    low = structure.low if least is None else min(max(least, structure.low), structure.high)
    return np.asarray(rng.integers(low, structure.high, x.shape, x.dtype, endpoint=True))


def _skewed(x: Array, structure: Structure, rng: Generator) -> Array:
    """The least value is never used, and the middle one takes most places."""
    middle = (structure.low + structure.high + 1) // 2
    return np.where(rng.random(x.shape) < 0.6, middle, _drawn(x, structure, rng, 1))


def _rare(x: Array, structure: Structure, rng: Generator) -> Array:
    """The largest value, but for a few that come once each."""
    y, few = np.full_like(x, structure.high), np.unique(_drawn(x, structure, rng).flat[:3])
    y.flat[rng.choice(x.size, len(few), replace=False)] = few
    return y


def _at_ends(x: Array, structure: Structure, rng: Generator, is_low: bool) -> Array:
    y = _drawn(x, structure, rng, 1)
    y.reshape(-1)[[0, -1] if x.size > 2 else [-1]] = structure.low if is_low else structure.high
    return y


def _beside_powers(x: Array, structure: Structure, rng: Generator, first: int) -> Array:
    """Where a kernel's last block is full, or holds one element. The largest come first."""
    if structure.has_segments:
        return _segments_beside_powers(x, structure, rng, (1, 0, -1) if first > 0 else (0, -1, 1))
    powers = [1 << bits for bits in reversed(range(structure.high.bit_length()))]
    values = [n + way for n in powers for way in (first, -first, 0) if n + way < structure.high]
    cycle = np.resize(np.array(values or [structure.high], x.dtype), x.size)
    return rng.permutation(cycle).reshape(x.shape)


def _segments_beside_powers(
    x: Array, structure: Structure, rng: Generator, ways: Sequence[int]
) -> Array:
    """Offsets. Each segment takes as large a power as still fits, and one takes what is left."""
    first = 0 if structure.are_counts else int(x[0])
    left, lengths = structure.high - first, []
    for way in np.resize(ways, len(x) if structure.are_counts else len(x) - 2).tolist():
        lengths.append(min(left, (1 << max(left - way, 1).bit_length() - 1) + way))
        left -= lengths[-1]
    offsets: Array = first + np.cumsum([0, *rng.permutation([*lengths, left])])
    return offsets[1:-1] if structure.are_counts else offsets


def _shuffled(x: Array, argument: Argument, rng: Generator) -> Array:
    """A vector's padding moves too. A table's must stay behind its lengths."""
    structure = argument.findings.structure(argument.index)
    if x.ndim == 1 and not structure.rises and not structure.only_falls:
        return rng.permutation(x)
    return structure.moved(x, lambda y: rng.permutation(y.reshape(-1)).reshape(y.shape))


SHUFFLED = Move("{} shuffled", _shuffled, [Role.INTEGERS])
REDRAWN = in_turn(
    _of_integers("{} drawn again", _drawn),
    _of_integers("{} drawn again", partial(_drawn, least=1)),
    _of_integers(
        "{} drawn again", lambda x, _, rng: rng.integers(x.min(), x.max(), x.shape, x.dtype, True)
    ),
    _of_integers("{} drawn again", lambda x, _, rng: rng.choice(x.reshape(-1), x.shape)),
    SHUFFLED,
)
SKEWED = _of_integers("mostly one value in {}", _skewed)
RARE = _of_integers("values that come only once in {}", _rare)
LEAST_AT_ENDS = _of_integers("the least value at the ends of {}", partial(_at_ends, is_low=True))
ALL_LEAST = _of_integers("the least values in {}", lambda x, s, _: np.full_like(x, s.low))
ALL_ONES = _of_integers("ones in {}", lambda x, *_: np.ones_like(x))
ALL_LARGEST = _of_integers("the largest values in {}", lambda x, s, _: np.full_like(x, s.high))
PAST_POWERS = _of_integers("values beside powers of two in {}", partial(_beside_powers, first=1))
BELOW_POWERS = _of_integers(
    "values just under powers of two in {}", partial(_beside_powers, first=-1)
)


def random_mask(x: Array, share: float, rng: Generator) -> Array:
    """Random booleans. Each row has a true and a false value, so none is masked entirely."""
    length = x.shape[-1] if x.ndim else 1
    drawn = rng.random((x.size // length, length), np.float32) < share
    if length > 1:
        rows, places = np.arange(len(drawn)), rng.integers(0, length, len(drawn))
        drawn[rows, places], drawn[rows, places - 1] = True, False
    return drawn.reshape(x.shape)


def _is_one_hot(argument: Argument) -> bool:
    x = argument.given
    return bool(
        x.ndim > 1 and x.min() == 0 and np.all((x != 0).sum(-1) == 1) and not is_diagonal(x)
    )


def _of_masks(words: str, on: Callable[[Array, Generator], Array | bool]) -> Move:
    def change(x: Array, argument: Argument, rng: Generator) -> Array:
        low, high = (False, True) if x.dtype.kind == "b" else (x.min(), x.max())
        is_on = random_mask(x, 0, rng) if _is_one_hot(argument) else on(x, rng)
        return np.where(is_on, np.full_like(x, high), low)

    return Move(words, change, [Role.MASK])


NEW_MASK = _of_masks(
    "{} drawn again", lambda x, rng: random_mask(x, 0.5, rng) if x.size > 1 else x == 0
)
# Which value means "on" is not known, but a reference often refuses rows that are all off.
ALL_ON = in_turn(
    _of_masks("all of {} on", lambda *_: True), _of_masks("all of {} off", lambda *_: False)
)
ONE_ON = _of_masks("one element on in each row of {}", lambda x, rng: random_mask(x, 0, rng))
ENDS_ON = _of_masks(
    "only the first and last of {} on",
    lambda x, _: np.isin(np.arange(x.shape[-1]), (0, x.shape[-1] - 1)),
)
ROW_OFF = _of_masks(
    "a row of {} all off", lambda x, _: np.arange(x.size).reshape(x.shape) >= x.shape[-1]
)
ONE_OFF = _of_masks("one element off in each row of {}", lambda x, rng: random_mask(x, 1, rng))
