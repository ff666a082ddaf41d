"""The mean counts a kernel's slow calls wherever they fall, and not the machine's."""

import itertools

import pytest

from lanekit.model.turn import LATENCY, Turn, TurnRequest
from lanekit.timing.sampler import Quota, Retakes, sample
from lanekit.timing.stopping import Count


def sampled(take, count, retakes=None):
    quota = Quota(TurnRequest(LATENCY, count, lead_in=1), Count(1000 * count))
    return sample({0: quota}, lambda _, request: take(request), lambda _: [0], retakes)[0]


def turn_of(times, request, **fields):
    return Turn(times[request.lead_in :], lead_in_ns=times[: request.lead_in], **fields)


@pytest.mark.parametrize("period", [5, 20, 50, 200])
@pytest.mark.parametrize("count", [1, 4, 9])
def test_slow_calls_count_though_the_first_would_begin_a_turn(period, count):
    calls = itertools.count()

    def take(request):
        slow = [next(calls) % period == 0 for _ in range(request.calls)]
        return turn_of([100 + 800 * period * is_slow for is_slow in slow], request)

    series = sampled(take, count)
    assert (series.median_ns, series.mean_ns) == (100, pytest.approx(900, rel=0.06))


def test_slow_calls_count_though_their_turns_are_retaken():
    turns = itertools.count()

    def take(request):
        is_slow = next(turns) % 4 == 0
        counters = {"wall_ns": 100, "denied_ns": 50 * is_slow}
        times = [100] * (request.calls - 1) + [100 + 10_000 * is_slow]
        return turn_of(times, request, counters=counters)

    series = sampled(take, 4, Retakes(10**9))
    assert max(series.samples_ns) == 100 and series.mean_ns > 500


@pytest.mark.parametrize("threads", [1, 8])
def test_cold_caches_and_a_busy_machine_do_not_count(threads):
    turns = itertools.count()

    def take(request):
        stall = 5000 * (next(turns) % 7 == 0)
        times = [900] + [100] * (request.calls - 2) + [100 + stall]
        return turn_of(times, request, stalled_ns=threads * stall)

    assert sampled(take, 4).mean_ns == 100
