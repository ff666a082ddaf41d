"""Calling a kernel until its times settle, before any sample counts."""

from __future__ import annotations

from collections.abc import Callable

from lanekit.model.series import Series
from lanekit.model.statistics import median_of_samples
from lanekit.model.turn import DISPATCH, LATENCY, Turn, TurnRequest
from lanekit.model.worker_messages import Hello
from lanekit.timing.protocols import turn_for

_SETTLED = 0.02  # warm-up ends when a turn is no more than this much faster than the last
_FIXED_CALLS = 3


def warm_up(
    take: Callable[[TurnRequest], Turn], call_ns: int, worker: Hello
) -> tuple[int, dict[str, object]]:
    """Return the time of a warm call, and the row's account of the warm-up."""
    settings, device = worker.settings, worker.device
    calls = settings.warmup
    if settings.protocol == "fixed":
        calls = _FIXED_CALLS if calls is None else calls
        take(TurnRequest(DISPATCH, calls, warming=True))
        return call_ns, {"warmup_calls": calls, "warmup_stop": "count"}
    if calls is not None:
        samples = take(TurnRequest(LATENCY, calls, warming=True)).samples_ns
        return min(samples, default=call_ns), {"warmup_calls": calls, "warmup_stop": "count"}
    series, calm, limit_ns = Series(), 0, settings.budget_s * 1e9 / 4
    # The oracle has already called the kernel, so a slow one can go without.
    while calm < 2 and series.spent_ns + call_ns <= limit_ns:
        count = turn_for(LATENCY, call_ns, limit_ns, device.evict_ns).count
        series.add(take(TurnRequest(LATENCY, count, warming=True)))
        previous_ns, call_ns = call_ns, median_of_samples(series.turns[-1].samples_ns)
        calm = calm + 1 if call_ns >= previous_ns * (1 - _SETTLED) else 0
    stop = "settled" if calm == 2 else "budget"
    return call_ns, {"warmup_calls": len(series.samples_ns), "warmup_stop": stop}
