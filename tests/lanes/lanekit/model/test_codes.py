"""The formats of 8 and 4 bits, against ml_dtypes."""

import numpy as np
import pytest

from lanekit.model.codes import nibbles_of
from lanekit.model.dtypes import DTYPES, decode, encode, round_to
from support.programs import need_module

FLOATS = ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m1"]


def theirs(dtype):
    need_module("ml_dtypes")
    import ml_dtypes

    return getattr(ml_dtypes, DTYPES[dtype].full_name)


@pytest.mark.parametrize("dtype", [*FLOATS, "e8m0", "i4", "u4"])
def test_every_code_has_its_value_and_comes_back(dtype):
    codes = np.arange(2 ** DTYPES[dtype].bits, dtype=np.uint8)
    values = decode(codes, dtype)
    np.testing.assert_array_equal(values, codes.view(theirs(dtype)).astype(np.float32))
    is_number = ~np.isnan(values)
    np.testing.assert_array_equal(encode(values, dtype)[is_number], codes[is_number])


@pytest.mark.parametrize("dtype", FLOATS)
def test_values_round_to_nearest_even(dtype):
    grid = DTYPES[dtype].codes.grid
    ties = ((grid[1:] + grid[:-1]) / 2).astype(np.float32)
    drawn = np.random.default_rng(0).uniform(grid[:-1], grid[1:], (50, len(ties)))
    beside = [np.nextafter(ties, np.float32(way)) for way in (np.inf, -np.inf)]
    x = np.concatenate([ties, *beside, *drawn.astype(np.float32)])
    np.testing.assert_array_equal(encode(x, dtype), x.astype(theirs(dtype)).view(np.uint8))


@pytest.mark.parametrize(("dtype", "largest"), [*zip(FLOATS, [448, 57344, 240, 57344, 6])])
def test_finite_values_saturate(dtype, largest):
    assert round_to(np.array([1e6, -1e30]), dtype).tolist() == [largest, -largest]


def test_what_is_no_number_stays_so():
    x = np.array([np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(round_to(x, "e5m2"), x)
    assert np.isnan(round_to(x, "e4m3")).all() and np.isnan(round_to(x, "e4m3fnuz")).all()


def test_the_low_nibble_comes_first():
    assert nibbles_of(np.array([[0x21, 0x43]], np.uint8)).tolist() == [[1, 2, 3, 4]]
    assert nibbles_of(np.array([0x76543210], np.int32)).tolist() == list(range(8))
