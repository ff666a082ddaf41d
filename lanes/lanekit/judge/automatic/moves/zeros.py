"""Moves to zeros, ties and near ties."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanekit.judge.automatic.moves.move import FLOATS, Argument, Move, in_place
from lanekit.judge.automatic.noise import with_noise
from lanekit.judge.automatic.roles import Role
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator


def _leading(x: Array) -> Array:
    """Its slices along the first axis that has several. A vector is cut into four."""
    return x.squeeze() if x.size > 1 else x.reshape(1)


@in_place
def _zero_row(x: Array, argument: Argument, rng: Generator) -> None:
    rows = _leading(x)
    rows[: 1 if rows.ndim > 1 else max(len(rows) // 4, 1)] = 0


@in_place
def _zero_column(x: Array, argument: Argument, rng: Generator) -> None:
    _leading(x)[..., 0] = 0


@in_place
def _zero_block(x: Array, argument: Argument, rng: Generator) -> None:
    rows = _leading(x)
    rows[: len(rows) // 2, ..., : rows.shape[-1] // 2] = 0


@in_place
def _equal_values(x: Array, argument: Argument, rng: Generator) -> None:
    """Every argument gets the same value, so that they tie with each other too."""
    rows = _leading(x)
    last = rows[-1 if rows.ndim > 1 else -max(len(rows) // 4, 2) :]
    last[...] = 0.7 * (last != 0 if argument.is_signed else np.sign(last))


@in_place
def _nearly_equal_rows(x: Array, argument: Argument, rng: Generator) -> None:
    """A choice between them needs float32, and TF32 gets it wrong."""
    rows = x.reshape(-1, x.shape[-1])
    even = rows[: len(rows) // 2 * 2 : 2]
    rows[1::2] = even + 2.0**-12 * with_noise(rng, even.copy(), signed=True)


_DATA = (*FLOATS, Role.CODES)
ZERO_ROW = Move("a row of zeros in {}", _zero_row, _DATA)
ZERO_COLUMN = Move("a column of zeros in {}", _zero_column, _DATA, suits=lambda x: x.is_matrix)
ZERO_BLOCK = Move("a block of zeros in {}", _zero_block, _DATA, suits=lambda x: x.is_matrix)
EQUAL_VALUES = Move("a row of equal values in {}", _equal_values, (*FLOATS, Role.SCALAR))
NEARLY_EQUAL_ROWS = Move("nearly equal rows in {}", _nearly_equal_rows, suits=lambda x: x.is_matrix)
ALL_ZEROS = Move("only zeros in {}", lambda x, *_: np.zeros_like(x), [*_DATA, Role.SCALAR])
