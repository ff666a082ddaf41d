"""Total time, for where medians mislead: it counts rare slow calls, and a forward pass.

A mean is far noisier than a median, so it takes over only where the two clearly disagree.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from collate.analysis.join import Cell
from collate.read.streams import Record
from lanekit.model.intervals import Estimate, Runs, of_rounds, unpaired

SLOW_CALLS, FORWARD_PASS = "slow calls", "forward pass"
COUNTING = {SLOW_CALLS: " on average, slow calls included", FORWARD_PASS: " with the forward pass"}
_FAR = math.log(1.25)  # such a disagreement needs no interval; slow calls may be too few for one
_NEAR, _ALPHA = math.log(1.05), 0.01  # a disagreement that is surely beyond this counts too


class Total(NamedTuple):
    estimate: Estimate
    mark: str  # why it differs from the ratio of the medians
    departs: bool  # whether it clearly differs from that


class _Cost(NamedTuple):
    """Of one call, on average."""

    timed_ns: float
    forward_ns: float


def total_time(cell: Cell, base: Cell, pairs: Sequence[str], usual: Estimate) -> Total | None:
    """The ratio of total times, where the rows have them. `usual` is that of the medians."""
    if not (_has_means(cell) and _has_means(base)):
        return None
    if pairs:
        rounds = _in_rounds(cell, pairs), _in_rounds(base, pairs)
        weights = [ours.samples + theirs.samples or 1 for ours, theirs in zip(*rounds)]
        ours, theirs = (_pooled(records, weights) for records in rounds)
    else:
        ours, theirs = _scaled(cell), _scaled(base)
    log = math.log(sum(ours) / sum(theirs))
    expected, share = _expected(usual.ratio, ours, theirs)
    if pairs:
        # Values whose mean is `log`, and whose spread is its error, by the delta method.
        by_round = [log + a - b for a, b in zip(*(_shares(side, weights) for side in rounds))]
        parents = [cell._spread.parents[pair] for pair in pairs]
        total = replace(of_rounds(by_round, parents), stopping=usual.stopping)
        error = of_rounds([t - share * u for t, u in zip(total.by_round, usual.by_round)])
    else:
        runs = [Runs.of(list(map(_factor, side._records))) for side in (cell, base)]
        error = unpaired(1, runs[0], runs[1])
        total = replace(usual, mean=log, error=math.hypot(usual.error, error.error))
    departure = abs(log - expected)
    least, _ = Estimate(min(departure, _FAR), error.error, error.df).interval(_ALPHA) or (0, 0)
    departs = departure > _FAR or least > math.exp(share * _NEAR)
    by_slow_calls = share * abs(math.log(ours.timed_ns / theirs.timed_ns) - usual.mean)
    return Total(total, SLOW_CALLS if by_slow_calls > departure / 2 else FORWARD_PASS, departs)


def _has_means(cell: Cell) -> bool:
    """The first record usually settles it, and a cell may have thousands."""
    return bool(cell._records.first.mean_ns) and all(cell._records.values("mean_ns"))


def _expected(ratio: float, ours: _Cost, theirs: _Cost) -> tuple[float, float]:
    """The totals' log ratio if only the medians differed, and the timed calls' share in them."""
    base_ns = math.sqrt(ours.timed_ns * theirs.timed_ns / ratio)
    forward_ns = (ours.forward_ns + theirs.forward_ns) / 2
    timed_ns = (1 + ratio) * base_ns / 2
    expected = math.log((ratio * base_ns + forward_ns) / (base_ns + forward_ns))
    return expected, timed_ns / (timed_ns + forward_ns)


def _in_rounds(cell: Cell, pairs: Sequence[str]) -> list[Record]:
    by_round: dict[object, Record] = {
        (record.stream.pairing.get("run"), record.stream.pairing.get("round")): record
        for record in cell._records
    }
    return [by_round[cell._spread.rounds[pair]] for pair in pairs]


def _pooled(records: Sequence[Record], weights: Sequence[int]) -> _Cost:
    """By calls and not by rounds, since a slow call uses up its round's budget."""
    return _Cost(
        _weighted([record.mean_ns for record in records], weights),
        _weighted([record.forward_ns for record in records], weights),
    )


def _scaled(cell: Cell) -> _Cost:
    """At the speed of the cell's median, so that one slow process counts no more than it does."""
    records, median_ns = list(cell._records), cell.median_ns or 0
    weights = [record.samples or 1 for record in records]
    scale = median_ns / _weighted([record.median_ns or 1 for record in records], weights)
    return _Cost(*(scale * part for part in _pooled(records, weights)))


def _shares(records: Sequence[Record], weights: Sequence[int]) -> list[float]:
    """Each round's part in the total time, where an even part is 1."""
    times = [weight * _whole_ns(record) for record, weight in zip(records, weights)]
    mean = statistics.fmean(times)
    return [time / mean for time in times]


def _whole_ns(record: Record) -> int:
    return record.mean_ns + record.forward_ns


def _factor(record: Record) -> float:
    return _whole_ns(record) / max(record.median_ns, 1)


def _weighted(values: Sequence[int], weights: Sequence[int]) -> float:
    return sum(value * weight for value, weight in zip(values, weights)) / sum(weights)
