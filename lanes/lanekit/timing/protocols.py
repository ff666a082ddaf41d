"""How many samples to take of each metric. A protocol only asks a worker for turns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lanekit.model.series import Series
from lanekit.model.statistics import median_half_width, median_of_samples
from lanekit.model.turn import (
    DISPATCH,
    KERNEL,
    LATENCY,
    PIPELINE,
    PIPELINE_DEPTH,
    Turn,
    TurnRequest,
)

TakeTurn = Callable[[TurnRequest], Turn]

TURN_NS = 10_000_000  # short enough that a machine's bursts of noise span several turns
_MOST_SAMPLES_A_TURN = 2000
_MOST_QUEUED = 50  # more dispatches could fill the device's queue, and then wait for it
_SETTLED = 0.02  # warm-up ends when a turn is no more than this much faster than the last
_TIGHT = 0.01  # sampling ends when the median is known to this share
_FEWEST_SAMPLES, _FEWEST_TURNS = 3, 8


@dataclass(frozen=True)
class Sampling:
    budget_s: float
    warmup: int | None = None
    samples: int | None = None
    asynchronous: bool = False
    device_timer: bool = False
    evict_ns: int = 0  # spent before each sample, under --cache cold

    def exact_count(self, metric: str) -> int | None:
        return self.samples if metric in (LATENCY, KERNEL) else None


def fixed(take: TakeTurn, sampling: Sampling) -> dict[str, Series]:
    """The protocol of the first v2 producers, call for call."""
    warmup = 3 if sampling.warmup is None else sampling.warmup
    take(TurnRequest(DISPATCH, warmup, warming=True))
    series = {}
    for request in (
        TurnRequest(LATENCY, sampling.samples or 20),
        TurnRequest(DISPATCH, 50),
        TurnRequest(PIPELINE, 5, depth=PIPELINE_DEPTH, prime=True),
    ):
        series[request.metric] = Series(fields={"stop": "count"})
        series[request.metric].add(take(request))
    series[LATENCY].fields |= {"warmup_calls": warmup, "warmup_stop": "count"}
    series[PIPELINE].fields["depth"] = PIPELINE_DEPTH
    return series


def adaptive(take: TakeTurn, sampling: Sampling, call_ns: int) -> dict[str, Series]:
    """Warm until times settle, then sample until the median is tight or the budget ends."""
    budget_ns = sampling.budget_s * 1e9
    call_ns, warmed = warm_up(take, call_ns, sampling)
    series = {}
    for metric, share in budget_shares(sampling).items():
        request = turn_for(metric, call_ns, budget_ns * share, sampling.evict_ns)
        series[metric] = _sample(take, request, budget_ns * share, sampling.exact_count(metric))
    series[LATENCY].fields |= warmed
    return series


def budget_shares(sampling: Sampling) -> dict[str, float]:
    """The metrics that need samples of their own. The others are the latency by definition."""
    shares = {KERNEL: 0.25 * sampling.device_timer, DISPATCH: 0.1 * sampling.asynchronous}
    shares = {metric: share for metric, share in {**shares, PIPELINE: 0.15}.items() if share}
    return {LATENCY: 1 - sum(shares.values()), **shares}


def turn_for(metric: str, call_ns: float, budget_ns: float, evict_ns: int) -> TurnRequest:
    """A turn of about TURN_NS, or of one sample if that takes longer."""
    call_ns = max(call_ns, 1)
    depth = 1
    if metric == PIPELINE:
        depth = max(2, min(PIPELINE_DEPTH, int(budget_ns / _FEWEST_SAMPLES / call_ns)))
    most = _MOST_QUEUED if metric in (DISPATCH, KERNEL) else _MOST_SAMPLES_A_TURN
    count = max(1, min(most, int(TURN_NS / (call_ns * depth + evict_ns))))
    return TurnRequest(metric, count, lead_in=int(call_ns < TURN_NS), depth=depth)


def warm_up(take: TakeTurn, call_ns: int, sampling: Sampling) -> tuple[int, dict[str, object]]:
    """Return the time of a warm call, and the row's account of the warm-up."""
    if (calls := sampling.warmup) is not None:
        samples = take(TurnRequest(LATENCY, calls, warming=True)).samples_ns or [call_ns]
        return min(samples), {"warmup_calls": calls, "warmup_stop": "count"}
    series, calm, limit_ns = Series(), 0, sampling.budget_s * 1e9 / 4
    # The oracle has already called the kernel, so a slow one can go without.
    while calm < 2 and series.spent_ns + call_ns <= limit_ns:
        series.add(
            take(
                TurnRequest(
                    LATENCY,
                    turn_for(LATENCY, call_ns, limit_ns, sampling.evict_ns).count,
                    warming=True,
                )
            )
        )
        previous_ns, call_ns = call_ns, median_of_samples(series.turns[-1].samples_ns)
        calm = calm + 1 if call_ns >= previous_ns * (1 - _SETTLED) else 0
    stop = "settled" if calm == 2 else "budget"
    return call_ns, {"warmup_calls": len(series.samples_ns), "warmup_stop": stop}


def _sample(take: TakeTurn, request: TurnRequest, budget_ns: float, exact: int | None) -> Series:
    series = Series(fields={"depth": request.depth} if request.metric == PIPELINE else {})
    # Sampling for a part of the budget at least keeps a calm instant from passing for the truth.
    least_ns, fewest = budget_ns / 4, 1 if request.metric == PIPELINE else _FEWEST_SAMPLES
    while "stop" not in series.fields:
        if exact:
            left = exact - len(series.samples_ns)
            request = TurnRequest(request.metric, min(request.count, left), request.lead_in)
        series.add(turn := take(request))
        if not turn.samples_ns:
            return Series()
        count, spent_ns = len(series.samples_ns), series.spent_ns
        if exact:
            stop = "count" if count >= exact else None
        elif spent_ns >= least_ns and len(series.turns) >= _FEWEST_TURNS and _is_tight(series):
            stop = "converged"
        else:
            stop = "budget" if count >= fewest and spent_ns + turn.driver_ns > budget_ns else None
        if stop:
            series.fields["stop"] = stop
    return series


def _is_tight(series: Series) -> bool:
    # Samples within a turn share their noise, so the turns are what counts as independent.
    return (
        median_half_width([median_of_samples(turn.samples_ns) for turn in series.turns]) <= _TIGHT
    )
