"""The medians of samples and of runs, and the quantiles that rows carry."""

import math
from collections.abc import Sequence


def quantiles(samples: Sequence[int]) -> tuple[int, int, int]:
    """(p10, median, p90), by the indices that the row format prescribes."""
    ordered, n = sorted(samples), len(samples)
    return ordered[n // 10], ordered[n // 2], ordered[9 * n // 10]


def median_of_runs(times: Sequence[int]) -> int:
    """The geometric mean of the middle two. The upper would penalise an even number of runs."""
    ordered = sorted(times)
    return math.isqrt(ordered[len(times) // 2] * ordered[(len(times) - 1) // 2])


def median_half_width(samples: Sequence[int]) -> float:
    """Half the 95% interval of the median, as a share of it, from order statistics."""
    ordered, n = sorted(samples), len(samples)
    low = math.floor(n / 2 - 0.98 * math.sqrt(n))  # 1.96 standard deviations of a fair binomial
    if low < 1:
        return math.inf
    return (ordered[n - low] - ordered[low - 1]) / (2 * max(ordered[n // 2], 1))
