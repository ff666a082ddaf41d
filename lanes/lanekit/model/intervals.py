"""Intervals on ratios. docs/measuring.md gives the methods and their sources."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

# A run that stops once its interval is narrow tends to stop where the spread looks small. With
# alpha cut to this share, no ratio of spread to precision misses more than alpha in simulation.
_SHARE_OF_ALPHA = 0.55
_FAR = 1.5  # an interval this many times the precision was not close to stopping the run
_MIXING = 0.2  # the precision of the prior on mean over spread; it suits 4 to 100 rounds
_LEAST_OF_PARENTS = 0.05  # their variance over that of their forks, where they show less
_MOST_DF = 200  # beyond this, t hardly changes


class Stopping(IntEnum):
    """What decided the number of rounds. Each member's interval is also valid for earlier ones."""

    COUNT = 0  # a fixed count
    WIDTH = 1  # the interval's width
    VERDICT = 2  # where the interval lies


@dataclass(frozen=True)
class Estimate:
    """A log ratio. `df` is 0 where the data cannot support an interval."""

    mean: float
    error: float = 0.0
    df: int = 0
    stopping: Stopping = Stopping.COUNT
    by_round: tuple[float, ...] = ()  # the per-round values behind `mean`, if paired

    @property
    def ratio(self) -> float:
        return math.exp(self.mean)

    def interval(self, alpha: float = 0.05) -> tuple[float, float] | None:
        errors = _critical(alpha, self.df, self.stopping)
        if errors == math.inf:
            return None
        half = min(errors * self.error, 100)
        return math.exp(self.mean - half), math.exp(self.mean + half)

    def stopped_by(self, stopping: Stopping, precision: float) -> Estimate:
        """`precision` is the half width, of the log ratio, at which the run would have stopped."""
        is_far = _critical(0.05, self.df, Stopping.COUNT) * self.error > _FAR * precision
        # The time ran out long before the interval was narrow enough to stop the run.
        is_by_time = stopping is Stopping.WIDTH and is_far
        return replace(self, stopping=Stopping.COUNT if is_by_time else stopping)

    def rounds_for(self, half_width: float, alpha: float = 0.05) -> float:
        """About how many paired rounds in all would make the log ratio's interval so narrow."""
        rounds, stopping = self.df + 1, max(self.stopping, Stopping.WIDTH)
        spread = self.error * math.sqrt(rounds)
        while not _critical(alpha, rounds - 1, stopping) * spread <= half_width * rounds**0.5:
            if rounds > 10**6:
                return math.inf
            rounds += 1 + rounds // 10
        return rounds


def _critical(alpha: float, df: int, stopping: Stopping) -> float:
    """The critical value: half an interval's width, in standard errors."""
    if df < 1:
        return math.inf
    if stopping is Stopping.VERDICT:
        return _at_any_time(alpha, df + 1)
    if stopping is Stopping.WIDTH:
        return t_critical(_SHARE_OF_ALPHA * alpha, min(df, _MOST_DF))
    return t_critical(alpha, df)


def _at_any_time(alpha: float, n: int) -> float:
    """The t at which Wang and Ramdas's scale-invariant martingale reaches 1 / alpha."""
    share = _MIXING / (n + _MIXING)
    growth: float = (alpha**2 * share) ** (-1 / n)
    if growth * share >= 1:
        return math.inf
    return math.sqrt((n - 1) * (growth - 1) / (1 - growth * share))


def paired(
    rounds: Sequence[tuple[Sequence[int], Sequence[int]]], parents: Sequence[Hashable] = ()
) -> Estimate:
    """Each round gives the median of its turn-by-turn log ratios. The interval is across rounds."""
    # Halfway between the middle two, so that swapping the sides only changes the sign.
    values = [
        statistics.median([math.log(max(a, 1) / max(b, 1)) for a, b in zip(first, second)])
        for first, second in rounds
    ]
    return of_rounds(values, parents)


def of_rounds(values: Sequence[float], parents: Sequence[Hashable] = ()) -> Estimate:
    """From a log ratio for each round. Rounds with equal `parents` were forked from the same."""
    mean, variance = _mean_and_variance_of_mean(values)
    error = math.sqrt(variance + _variance_of_parents(values, parents))
    return Estimate(mean, error, len(values) - 1, by_round=tuple(values))


def _variance_of_parents(values: Sequence[float], parents: Sequence[Hashable]) -> float:
    """What sharing them adds to the variance of the mean, by a one-way analysis of variance.

    A few parents say little of their spread, so it is scaled up to their own Student's t.
    """
    groups = defaultdict[Hashable, list[float]](list)
    for parent, value in zip(parents, values):
        groups[parent].append(value)
    n, count = len(values), len(groups)
    if count in (0, n):
        return 0.0
    mean, means = statistics.fmean(values), [statistics.fmean(x) for x in groups.values()]
    within = sum(math.dist(x, [m] * len(x)) ** 2 for x, m in zip(groups.values(), means))
    within /= n - count
    squares = sum(len(x) ** 2 for x in groups.values())
    spread = _LEAST_OF_PARENTS * within
    if count > 1:
        between = sum(len(x) * (m - mean) ** 2 for x, m in zip(groups.values(), means))
        found = (between - (count - 1) * within) / (n - squares / n)
        scale = t_critical(0.05, min(count, _MOST_DF)) / t_critical(0.05, min(n - 1, _MOST_DF))
        spread = max(spread, scale**2 * found)
    return spread * (squares - n) / n**2


@dataclass(frozen=True)
class Runs:
    """How many times there are, and the variance of their median's logarithm."""

    count: int
    variance: float

    @classmethod
    def of(cls, times: Sequence[float]) -> Runs:
        logs = list(map(math.log, times if all(times) else [time or 1 for time in times]))
        # A median varies π/2 times as much as a mean does.
        return cls(len(logs), _mean_and_variance_of_mean(logs)[1] * math.pi / 2)


def unpaired(ratio: float, first: Runs, second: Runs, unseen: float = 0.0) -> Estimate:
    """Welch's interval around `ratio`.

    `unseen` is the standard deviation of drift between the two sides that their runs cannot show.
    """
    if min(first.count, second.count) < 3:
        return Estimate(math.log(ratio))
    parts = [(side.variance, side.count - 1) for side in (first, second)]
    variance = sum(part for part, _ in parts) + unseen**2
    weight = sum(part**2 / df for part, df in parts)
    df = min(int(variance**2 / weight), _MOST_DF) if weight > 1e-300 else _MOST_DF
    return Estimate(math.log(ratio), math.sqrt(variance), max(df, 1))


def verdict(interval: tuple[float, float] | None, margin: float) -> str:
    if interval is None:
        return "unclear"
    low, high = interval
    if 1 / (1 + margin) <= low and high <= 1 + margin:
        return "same"
    if low > 1:
        return "slower"
    return "faster" if high < 1 else "unclear"


@lru_cache(maxsize=1024)
def t_critical(alpha: float, df: int) -> float:
    """The t that |T| exceeds with probability `alpha`. Importing SciPy would double start-up."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_coverage(angle, df) < 1 - alpha else (low, angle)
    return math.sqrt(df) * math.tan(low)


def _t_coverage(angle: float, df: int) -> float:
    """P(|T| < √df·tan(angle)): the finite series of Abramowitz and Stegun, 26.7.3 and 26.7.4."""
    cosine, odd = math.cos(angle), df % 2
    term, total = cosine**odd, 0.0
    for power in range(odd, df - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return 2 / math.pi * (angle + total) if odd else total


def _mean_and_variance_of_mean(values: Sequence[float]) -> tuple[float, float]:
    n, mean = len(values), math.fsum(values) / len(values)
    return mean, math.dist(values, [mean] * n) ** 2 / max(n - 1, 1) / n
