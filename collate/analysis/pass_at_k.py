"""pass@k, by the unbiased estimator of Chen et al. 2021 (arXiv:2107.03374)."""

from collections.abc import Sequence
from math import comb
from statistics import fmean

Counts = Sequence[tuple[int, int]]  # for each problem: its samples, and how many are right


def pass_at(k: int, samples: int, right: int) -> float:
    """The chance that one of k samples, drawn without replacement, is right.

    A problem with fewer than k samples draws them all, so one with none scores 0.
    """
    if k < 1 or not 0 <= right <= samples:
        raise ValueError(
            f"there is no pass@{k} for {right} right of {samples} samples; "
            "give k of 1 or more, and a count of right ones from 0 to that of the samples"
        )
    drawn = min(k, samples)
    return 1 - comb(samples - right, drawn) / comb(samples, drawn)


def mean_pass_at(counts: Counts) -> dict[int, float]:
    """The mean over problems, for k of 1, 2, 5, 10, 20 and so on, and for the most samples."""
    if not counts:
        return {}
    most = max(1, *(samples for samples, _ in counts))
    usual = (step * 10**power for power in range(len(str(most))) for step in (1, 2, 5))
    ks = [*(k for k in usual if k < most), most]
    return {k: fmean(pass_at(k, *count) for count in counts) for k in ks}
