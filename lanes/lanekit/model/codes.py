"""Formats of at most 8 bits, each of which is a table of the values that its codes stand for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lanekit.model.lazy import Array, np
from lanekit.model.resident import on_host


@dataclass(frozen=True, eq=False)
class Codes:
    """A code takes a byte on the host, in its low bits."""

    values: Sequence[float]  # by code
    decoded: str = "float32"

    @classmethod
    def of_floats(
        cls, exponent_bits: int, mantissa_bits: int, bias: int, special: Mapping[int, float]
    ) -> "Codes":
        """`special` has the codes that are not numbers."""
        sizes = [
            math.ldexp(mantissa / 2**mantissa_bits + (exponent > 0), max(exponent, 1) - bias)
            for exponent in range(2**exponent_bits)
            for mantissa in range(2**mantissa_bits)
        ]
        signed = [*sizes, *(-size for size in sizes)]
        return cls([special.get(code, value) for code, value in enumerate(signed)])

    @property
    def is_float(self) -> bool:
        return self.decoded == "float32"

    @property
    def largest(self) -> float:
        return max(filter(math.isfinite, self.values))

    @cached_property
    def grid(self) -> Array:
        """The finite values, in rising order."""
        return np.unique(np.array([x + 0 for x in self.values if math.isfinite(x)], np.float64))

    def decode(self, stored: Array) -> Array:
        return np.asarray(self._by_byte.take(on_host(stored)))

    def encode(self, values: Array) -> Array:
        """Round float32 values to nearest-even. One beyond the range gets the code at its end."""
        bits = on_host(values).view(np.uint32)
        leading = (bits >> 16).astype(np.uint16)
        leading |= bits.astype(np.uint16) != 0  # so that a value beside a tie is not taken for it
        return np.asarray(self._by_leading_bits.take(leading))

    @cached_property
    def _by_byte(self) -> Array:
        return np.resize(np.array(self.values, self.decoded), 256)

    @cached_property
    def _by_leading_bits(self) -> Array:
        """The code for each float32 whose last 16 bits are zero."""
        with np.errstate(invalid="ignore"):  # some are signalling NaNs
            x = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)
        values, grid = np.array(self.values, np.float64), self.grid
        codes = (values == grid[:, None]).argmax(1).astype(np.uint8)
        below, above = (
            codes[np.searchsorted((grid[1:] + grid[:-1]) / 2, x, side)]
            for side in ("left", "right")
        )
        table: Array = np.where(below % 2, above, below)
        if len(negative_zero := np.flatnonzero((values == 0) & np.signbit(values))):
            table[(values[table] == 0) & np.signbit(x)] = negative_zero[0]
        table[~np.isfinite(x)] = np.append(np.flatnonzero(np.isnan(values)), 0)[0]
        for code in np.flatnonzero(np.isinf(values)):
            table[x == values[code]] = code
        return table


_E5M2_ENDS = {0x7C: math.inf, 0xFC: -math.inf}
_E5M2_NANS = dict.fromkeys((0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), math.nan)

E4M3 = Codes.of_floats(4, 3, 7, {0x7F: math.nan, 0xFF: math.nan})
E5M2 = Codes.of_floats(5, 2, 15, _E5M2_ENDS | _E5M2_NANS)
E4M3FNUZ = Codes.of_floats(4, 3, 8, {0x80: math.nan})
E5M2FNUZ = Codes.of_floats(5, 2, 16, {0x80: math.nan})
E2M1 = Codes.of_floats(2, 1, 1, {})
E8M0 = Codes([*(2.0 ** (code - 127) for code in range(255)), math.nan])
INT4 = Codes([*range(8), *range(-8, 0)], "int8")
UINT4 = Codes(range(16), "uint8")
BYTES = Codes(range(256), "uint8")


def nibbles_of(packed: Array) -> Array:
    """The 4-bit codes in an array of integers, along its last axis, the lowest bits first."""
    pairs = np.ascontiguousarray(packed).view(np.uint8)
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1)
