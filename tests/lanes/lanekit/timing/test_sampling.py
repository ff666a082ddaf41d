"""The timed loops and the protocols, on fake clocks."""

import itertools
import math
import random

import pytest

from lanekit.model.settings import Settings
from lanekit.model.turn import DISPATCH, LATENCY, PIPELINE, Turn, TurnRequest
from lanekit.model.worker_messages import DeviceTraits, Finished, Hello, Prepare, Prepared
from lanekit.runner.match import Match
from lanekit.timing.loops import take_samples


class Queue:
    """A call costs the host 10 and the device 100. Events: c call, s synchronize, e evict."""

    asynchronous = True

    def __init__(self):
        self.now = self.busy_until = 0
        self.events = ""

    def call(self, x):
        self.now, self.events = self.now + 10, self.events + "c"
        self.busy_until = max(self.busy_until, self.now) + 100

    def synchronize(self):
        self.now, self.events = max(self.now, self.busy_until), self.events + "s"

    def evict_cache(self):
        self.now, self.events = self.now + 5000, self.events + "e"

    def take(self, request, cold=False):
        return Turn(take_samples(request, self.call, [0], self, cold, lambda: self.now)[1])


class Scripted:
    """A worker whose turns are taken by `take`."""

    def __init__(self, take, call_ns, **settings):
        self.take, self.call_ns = take, call_ns
        self.hello = Hello({}, Settings(**settings), DeviceTraits())

    def perform(self, request):
        if isinstance(request, TurnRequest):
            return self.take(request)
        return Prepared(self.call_ns) if isinstance(request, Prepare) else Finished({})

    def resume(self):
        pass


def measure_alone(take, call_ns, **settings):
    (outcome,) = Match([Scripted(take, call_ns, **settings)], paired=False).play([None], seed=0)
    return outcome.measured


def test_fixed_protocol_makes_exactly_the_original_calls():
    queue = Queue()
    series = measure_alone(queue.take, 110, protocol="fixed")
    assert queue.events == "cccs" + "cs" * 20 + "c" * 50 + "s" + ("cs" + "c" * 16 + "s") * 5
    assert {metric: own.samples_ns for metric, own in series.items()} == {
        LATENCY: [110] * 20, DISPATCH: [10] * 50, PIPELINE: [1610 // 16] * 5,
    }  # fmt: skip


def test_eviction_comes_before_each_sample_and_outside_it():
    queue = Queue()
    assert queue.take(TurnRequest(LATENCY, 2, lead_in=1), cold=True).samples_ns == [110, 110]
    assert queue.events == "cs" + "secs" * 2


def simulate(times, call_ns, **settings):
    spent = []

    def take(request):
        samples = list(itertools.islice(times, request.count))
        spent.append(sum(samples) * request.depth)
        return Turn(samples, calls=request.calls, driver_ns=spent[-1])

    return measure_alone(take, call_ns, budget_s=1.0, **settings), sum(spent)


def test_a_steady_kernel_converges_early():
    series, spent_ns = simulate(itertools.repeat(10**6), 10**6)
    assert series[LATENCY].fields["stop"] == "converged"
    assert series[LATENCY].fields["warmup_stop"] == "settled"
    assert spent_ns < 0.7e9


def test_a_noisy_kernel_stops_at_the_budget():
    rng = random.Random(0)
    series, spent_ns = simulate((rng.randint(10**6, 3 * 10**6) for _ in itertools.count()), 10**6)
    assert series[LATENCY].fields["stop"] == "budget"
    assert 0.8e9 < spent_ns < 1.6e9


def test_warm_up_outlasts_falling_times():
    times = itertools.chain(range(4 * 10**6, 10**6, -(10**5)), itertools.repeat(10**6))
    assert set(simulate(times, 5 * 10**6)[0][LATENCY].samples_ns) == {10**6}


def plateau(call_ns, slow_ns):
    """30% slower for its first `slow_ns` of work."""
    slow = [int(1.3 * call_ns)] * math.ceil(slow_ns / (1.3 * call_ns))
    return itertools.chain(slow, itertools.repeat(call_ns))


@pytest.mark.parametrize("call_ns", [10**4, 10**6, 10**7])
def test_warm_up_outlasts_a_plateau(call_ns):
    series, _ = simulate(plateau(call_ns, 300e6), call_ns)
    assert set(series[LATENCY].samples_ns) == {call_ns}


@pytest.mark.parametrize("slow_ns", [400e6, 450e6, 500e6])
def test_samples_do_not_converge_on_a_plateau_that_has_ended(slow_ns):
    assert simulate(plateau(10**6, slow_ns), 10**6)[0][LATENCY].median_ns == 10**6


def test_a_slow_kernel_gets_few_calls_and_says_so():
    series, spent_ns = simulate(itertools.repeat(10**10), 10**10)
    assert series[LATENCY].fields == {"stop": "budget", "warmup_calls": 0, "warmup_stop": "budget"}
    assert (series[PIPELINE].fields["depth"], spent_ns) == (2, 5 * 10**10)


def test_counts_that_are_asked_for_are_exact():
    series, _ = simulate(itertools.repeat(10**6), 10**6, warmup=7, samples=33)
    assert (len(series[LATENCY].samples_ns), series[LATENCY].fields["warmup_calls"]) == (33, 7)
