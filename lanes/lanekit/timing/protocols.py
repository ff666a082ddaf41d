"""What each protocol asks of a worker: its metrics, and the size of its turns."""

from collections.abc import Sequence

from lanekit.model.settings import Settings
from lanekit.model.turn import (
    DISPATCH,
    FORWARD,
    KERNEL,
    LATENCY,
    PIPELINE,
    PIPELINE_DEPTH,
    TurnRequest,
)
from lanekit.model.worker_messages import DeviceTraits, Hello
from lanekit.timing.sampler import Quota
from lanekit.timing.stopping import Converged, Count, SharedBudget, StoppingRule

_LONGEST_LED_IN_NS = 10_000_000  # a longer call warms its own caches early, so needs no lead-in
_TURNS, _LEAST_TURN_NS, _CALLS_A_TURN = 8, 3_000_000, 8
_MOST_SAMPLES_A_TURN = 2000
_MOST_QUEUED = 50  # more dispatches could fill the device's queue, and then wait for it
_FEWEST_SAMPLES = 3
_FORWARD_SHARE = 0.25  # beyond the budget, and only where a backward pass is timed
_FEWEST_PAIRED_TURNS = {LATENCY: 4, KERNEL: 2, DISPATCH: 2, PIPELINE: 1, FORWARD: 2}


def budget_shares(devices: Sequence[DeviceTraits]) -> dict[str, float]:
    """Each sampled metric's share of the budget. Any other metric equals the latency.

    All contenders sample a metric if any one needs it, so that every metric has pairs.
    """
    shares = {}
    if any(device.has_timer for device in devices):
        shares[KERNEL] = 0.25
    if any(device.asynchronous for device in devices):
        shares[DISPATCH] = 0.1
    shares[PIPELINE] = 0.15
    return {LATENCY: 1 - sum(shares.values()), **shares, FORWARD: _FORWARD_SHARE}


def quotas_for(
    hello: Hello, call_ns: int, shares: dict[str, float], paired: bool, slowest_ns: int = 0
) -> dict[str, Quota]:
    """A contender's quota for each metric that it samples. `slowest_ns` is of any rival's call."""
    settings, device = hello.settings, hello.device
    if settings.protocol == "fixed":
        return _fixed_quotas(settings)
    quotas = {}
    for metric, share in shares.items():
        if metric == KERNEL and not device.has_timer:
            continue
        budget_ns = settings.budget_s * 1e9 * share
        turn = turn_for(metric, call_ns, budget_ns, hello, slowest_ns if metric == LATENCY else 0)
        quotas[metric] = Quota(turn, _rule_for(metric, settings, budget_ns, paired))
    return quotas


def _fixed_quotas(settings: Settings) -> dict[str, Quota]:
    """The protocol of the first v2 producers, call for call."""
    turns = (
        TurnRequest(LATENCY, settings.samples or 20),
        TurnRequest(DISPATCH, 50),
        TurnRequest(PIPELINE, 5, depth=PIPELINE_DEPTH, prime=True),
    )
    return {turn.metric: Quota(turn, Count(turn.count)) for turn in turns}


def _rule_for(metric: str, settings: Settings, budget_ns: float, paired: bool) -> StoppingRule:
    fewest_turns = _FEWEST_PAIRED_TURNS[metric] if paired else 1
    if settings.samples and metric in (LATENCY, KERNEL):
        return Count(settings.samples, fewest_turns)
    if paired:
        return SharedBudget(budget_ns, fewest_turns)
    return Converged(budget_ns, 1 if metric == PIPELINE else _FEWEST_SAMPLES)


def turn_for(
    metric: str, call_ns: float, budget_ns: float, hello: Hello, slowest_ns: int = 0
) -> TurnRequest:
    """A turn of about the usual length, or of one sample if that takes longer."""
    call_ns, turn_ns, evict_ns = max(call_ns, 1), hello.settings.turn_ns, hello.device.evict_ns
    # A short round of quick calls gains more from many pairs than from long turns.
    calls_ns = _CALLS_A_TURN * max(call_ns, slowest_ns)
    turn_ns = min(turn_ns, int(max(budget_ns / _TURNS, _LEAST_TURN_NS, calls_ns)))
    if metric != LATENCY:  # keep these short, or a short round gives them as long as latency
        turn_ns = min(turn_ns, int(budget_ns / _FEWEST_PAIRED_TURNS[metric]))
    depth = 1
    if metric == PIPELINE:
        depth = max(2, min(PIPELINE_DEPTH, int(budget_ns / _FEWEST_SAMPLES / call_ns)))
    most = _MOST_QUEUED if metric in (DISPATCH, KERNEL) else _MOST_SAMPLES_A_TURN
    if metric == FORWARD:  # `call_ns` is the backward pass's, and says nothing of this one
        most = 1
    count = max(1, min(most, int(turn_ns / (call_ns * depth + evict_ns))))
    return TurnRequest(metric, count, lead_in=int(call_ns < _LONGEST_LED_IN_NS), depth=depth)
