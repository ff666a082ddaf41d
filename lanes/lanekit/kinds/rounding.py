"""How far correct float32 arithmetic can stray. docs/reference.md derives each term."""

import math

from lanekit.model.lazy import Array, np
from lanekit.model.tiers import U32, Precision

# A tensor core truncates its sums, so errors all go one way: this share of the total per term.
TRUNCATION = U32
# 3×TF32 splits each factor in two, rounds the low parts, and leaves out their product.
SPLIT_PRODUCT = 32 * U32


def sum_error(terms: int, u: float) -> float:
    """Error of a sum in any order, relative to the sum of its terms' magnitudes.

    Independent roundings grow as √n (Higham and Mary, 2019); 4√n is about seven standard deviations
    of a sequential sum. Terms near the total's last place round with a bias.
    """
    return min(terms * u, 4 * math.sqrt(terms) * u + math.pow(terms * u, 1.5))


def tanh_error(precision: Precision) -> float:
    """Absolute error of a tanh. It is not relative, because 2·sigmoid(2x) - 1 is legitimate."""
    return 8 * U32 + 3 * precision.store


def norms(rows: Array) -> Array:
    """The L2 norm of each row, as a column."""
    squares: Array = np.einsum("ij,ij->i", rows, rows)
    return np.sqrt(squares)[:, None]


def largest_of(x: Array) -> float:
    return float(max(x.max(initial=0), -x.min(initial=0)))
