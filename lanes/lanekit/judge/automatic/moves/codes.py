"""Moves of quantised operands. Every finite code is an ordinary value, so none is only a limit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from lanekit.judge.automatic.moves.move import FLOATS, Argument, Move, in_turn
from lanekit.judge.automatic.moves.sizes import of_size
from lanekit.judge.automatic.roles import Role, are_exponents
from lanekit.model.codes import E8M0
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator

_FAR_EXPONENTS = (127 - 28, 127 + 17)  # in e8m0, both just beyond float16
_NIBBLE_ENDS = (0x77, 0x88)  # pairs of the ends of a signed 4-bit range
# It gets the values as rows and, in rising order, those that they may have.
_Draw = Callable[[Array, Array, "Generator"], Array]


def _range_of(x: Array, widens: bool) -> tuple[int, int]:
    """Of plain integers. An example that keeps to fewer bits than its dtype may have to."""
    if x.itemsize > 1:
        return 0, 255  # its bytes
    low, high = int(x.min()), int(x.max())
    if are_exponents(x):
        low = int(x[x > 0].min())
        return (
            (min(low, _FAR_EXPONENTS[0]), max(high, _FAR_EXPONENTS[1]))
            if widens
            else (low - 1, high + 1)
        )
    end = 1 << max(high, -low - 1).bit_length()
    bits = end.bit_length() - (low >= 0)
    if bits < 4 or not widens:
        return low, high
    if bits > 4 and max(high, -low) < end - 1:
        return int(np.iinfo(x.dtype).min) * (low < 0), int(np.iinfo(x.dtype).max)
    return -end * (low < 0), end - 1


def _of_codes(words: str, draw: _Draw, roles: tuple[Role, ...], widens: bool = True) -> Move:
    def change(x: Array, argument: Argument, rng: Generator) -> Array:
        table = argument.findings.table(argument.index)
        are_bits = _holds_floats(argument) and x.dtype.kind != "f"
        if table and (widens or are_bits or x.dtype.kind == "f"):
            codes, grid = table.decode(x.view(np.uint8)) if are_bits else x, table.grid
            if x.dtype.kind == "f" and not argument.is_signed:
                grid = grid[grid >= 0]
        else:
            codes = np.ascontiguousarray(x).view(np.uint8) if x.itemsize > 1 else x
            low, high = _range_of(argument.given, widens)
            grid = np.arange(low, high + 1)
        drawn = draw(codes.reshape(-1, codes.shape[-1]), grid.astype(codes.dtype), rng).reshape(-1)
        return (table.encode(drawn) if table and are_bits else drawn).view(x.dtype).reshape(x.shape)

    return Move(words, change, roles, suits=lambda x: x.role is Role.CODES or _holds_floats(x))


def _holds_floats(argument: Argument) -> bool:
    """Not counting e8m0 scales, which the moves of wider floats suit."""
    table = argument.findings.table(argument.index)
    return table is not None and table.is_float and table is not E8M0


def _any(rows: Array, grid: Array, rng: Generator) -> Array:
    return np.asarray(grid.take(rng.integers(0, len(grid), rows.shape, np.uint8)))


def _smallest(rows: Array, grid: Array, rng: Generator) -> Array:
    """The three sizes nearest zero, which in each fp8 format are subnormal."""
    return _any(rows, grid[(grid != 0) & (np.abs(grid) <= grid[grid > 0][2])], rng)


def _extremes(rows: Array, grid: Array, rng: Generator) -> Array:
    """Rows at one end of the range, whose products overflow a narrow sum, and rows at both."""
    ends = grid[[0, -1]]
    if len(grid) == 256:
        ends = np.append(ends, np.array(_NIBBLE_ENDS, np.uint8).view(grid.dtype))
    drawn = _any(rows, ends, rng)
    if len(rows) == 1:  # its first half is then enough
        drawn[0, : drawn.size // 2] = ends[0]
    for first, end in enumerate(ends if len(rows) > 1 else ()):
        drawn[first :: len(ends) + 1] = end
    return drawn


def _few_extremes(rows: Array, grid: Array, rng: Generator) -> Array:
    rows[0, 0], rows[-1, -1] = grid[0], grid[-1]
    return rows


def _near_one(x: Array, argument: Argument, rng: Generator) -> Array:
    """Exponents of both signs, where far ones overflow the result. Other codes stay."""
    return rng.integers(125, 130, x.shape, np.uint8) if are_exponents(argument.given) else x


_CODES = (Role.CODES,)
_ALL = (*FLOATS, Role.CODES)
_EXTREMES = partial(_of_codes, "the least and largest codes in {}", roles=_ALL)

NEW_CODES = in_turn(
    _of_codes("random codes in {}", _any, _CODES, widens=False),
    Move("{} shuffled", lambda x, _, rng: rng.permuted(x, axis=-1), _CODES),
)
# Noise would mostly be rounded away.
NEW_EXPONENTS = Move(
    "other powers of two in {}",
    lambda x, _, rng: x * rng.choice(np.array([0.25, 0.5, 2], x.dtype), x.shape),
    (*FLOATS, Role.SCALAR),
    suits=lambda argument: argument.dtype.name == "e8m0",
)
EVERY_INTEGER = in_turn(
    _of_codes("every code in {}", _any, _CODES),
    Move("other codes in {}", _near_one),
)
EVERY_FLOAT = _of_codes("every code in {}", _any, FLOATS)
SMALLEST = replace(
    _of_codes("the smallest codes in {}", _smallest, _ALL),
    suits=lambda argument: _holds_floats(argument) or are_exponents(argument.given),
)
EXTREMES = in_turn(
    _EXTREMES(_extremes), _EXTREMES(_extremes, widens=False), _EXTREMES(_few_extremes)
)
# Beside subnormal codes, the usual scales would take a product below float16's range.
PLAIN_SCALES = Move(
    "values of about 1 in {}",
    of_size(0).change,
    (*FLOATS, Role.SCALAR),
    suits=lambda x: x.grows and x.size < 1 and not x.dtype.codes,
)
