"""Warming a kernel up: until its time settles, or for as long as it needed in earlier rounds."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lanekit.model.series import Series
from lanekit.model.turn import DISPATCH, LATENCY, Turn, TurnRequest
from lanekit.model.worker_messages import Hello
from lanekit.timing.protocols import turn_for

_SETTLED, _CALM_TURNS = 0.02, 2  # settled when 2 turns in a row speed up by at most 2%
_LONGEST_PLATEAU_NS = 320_000_000  # the least warm-up, since a cold clock also holds steady
_FIXED_CALLS = 3
_WARM = 1.05  # a kernel is warm within this multiple of its steady time
_SUSPECT = 1.15  # above this multiple of its slowest round, it may still be cold
_SPARE = 1.25  # a safety factor on the calls that it needed before

Take = Callable[[TurnRequest], Turn]


@dataclass(frozen=True)
class WarmUp:
    call_ns: int  # of a warm call
    calls: int
    stop: str
    turns: Sequence[Turn] = ()

    @property
    def fields(self) -> dict[str, object]:
        return {"warmup_calls": self.calls, "warmup_stop": self.stop}


@dataclass
class Pace:
    """How one kernel ran in each of its earlier processes."""

    medians_ns: list[int] = field(default_factory=list)
    cold_calls: list[int] = field(default_factory=list)  # before it reached its steady time
    clocks_mhz: list[int] = field(default_factory=list)

    @property
    def usual_ns(self) -> int:
        return statistics.median_low(self.medians_ns)

    def learn(self, checked_calls: int, warmed: WarmUp, latency: Series) -> None:
        """Record a round. Its checks' calls count as warm-up, as a later round makes just one."""
        steady_ns = sorted(latency.turn_medians_ns)[len(latency.turns) // 4]
        calls = checked_calls - 1
        for turn in (*warmed.turns, *latency.turns):
            if statistics.median_high(turn.samples_ns) <= _WARM * steady_ns:
                break
            calls += len(turn.samples_ns)
        self.medians_ns.append(latency.median_ns)
        self.cold_calls.append(calls)
        self.clocks_mhz += latency.clocks_mhz

    def awaits_clock(self, warming: Series) -> bool:
        """Whether the GPU's clock is still low after idling, which a short call's time may hide."""
        latest_mhz = warming.clocks_mhz[-1] if warming.clocks_mhz else 0
        return bool(self.clocks_mhz) and _WARM * latest_mhz < statistics.median(self.clocks_mhz)


def warm_up(take: Take, call_ns: int, hello: Hello, pace: Pace | None = None) -> WarmUp:
    settings = hello.settings
    calls = settings.warmup
    if settings.protocol == "fixed":
        calls = _FIXED_CALLS if calls is None else calls
        take(TurnRequest(DISPATCH, calls, warming=True))
        return WarmUp(call_ns, calls, "count")
    if calls is not None:
        samples = take(TurnRequest(LATENCY, calls, warming=True)).samples_ns
        return WarmUp(min(samples, default=call_ns), calls, "count")
    if pace and pace.medians_ns:
        return _as_needed_before(take, call_ns, hello, pace)
    return _until_settled(take, call_ns, hello)


def _plateau_ns(hello: Hello) -> float:
    return min(_LONGEST_PLATEAU_NS, hello.settings.budget_s * 1e9 / 2)


def _until_settled(take: Take, call_ns: int, hello: Hello) -> WarmUp:
    budget_ns = hello.settings.budget_s * 1e9
    least_ns = _plateau_ns(hello)
    # The oracle has already called the kernel, so a slow one can go without.
    most_ns = least_ns + budget_ns / 4 if call_ns <= budget_ns / 4 else 0
    series, calm, worked_ns, spent_ns = Series(), 0, 0, 0
    while spent_ns + call_ns <= most_ns and (calm < _CALM_TURNS or worked_ns + call_ns <= least_ns):
        count = turn_for(LATENCY, call_ns, budget_ns, hello).count
        series.add(turn := take(TurnRequest(LATENCY, count, warming=True, checking=True)))
        previous_ns, call_ns = call_ns, statistics.median_high(turn.samples_ns)
        worked_ns += len(turn.samples_ns) * call_ns  # time spent preempted does not count
        spent_ns += turn.driver_ns - turn.aside_ns
        clocks_mhz = series.clocks_mhz[-2:] or [0]
        is_speeding_up = call_ns < previous_ns * (1 - _SETTLED)
        calm = 0 if is_speeding_up or clocks_mhz[0] < clocks_mhz[-1] * (1 - _SETTLED) else calm + 1
    stop = "settled" if calm >= _CALM_TURNS else "budget"
    return WarmUp(call_ns, len(series.samples_ns), stop, series.turns)


def _as_needed_before(take: Take, call_ns: int, hello: Hello, pace: Pace) -> WarmUp:
    """Warm up for the median number of calls that earlier rounds needed, as each is noisy."""
    needed, series = math.ceil(_SPARE * statistics.median_high(pace.cold_calls)), Series()
    while call_ns > _WARM * pace.usual_ns or pace.awaits_clock(series):
        is_suspect = call_ns > _SUSPECT * max(pace.medians_ns) or pace.awaits_clock(series)
        has_time = series.spent_ns + call_ns < _plateau_ns(hello)
        if len(series.samples_ns) >= needed and not (is_suspect and has_time):
            return WarmUp(call_ns, len(series.samples_ns), "count", series.turns)
        guess_ns = call_ns if series.turns else max(pace.usual_ns, call_ns / 4)
        count = turn_for(LATENCY, guess_ns, 0, hello).count
        series.add(turn := take(TurnRequest(LATENCY, count, warming=True)))
        call_ns = statistics.median_high(turn.samples_ns)
    return WarmUp(call_ns, len(series.samples_ns), "settled", series.turns)
