"""Loops, protocols and flags, on fake clocks."""

import itertools
import random
from types import SimpleNamespace

import pytest

from lanekit.devices.torch.cuda_timer import EventTimer
from lanekit.kinds.workload import parse_workload
from lanekit.model.flags import flags_for
from lanekit.model.rows import Stream
from lanekit.model.series import Series, quantiles
from lanekit.model.turn import DISPATCH, KERNEL, LATENCY, PIPELINE, Turn, TurnRequest
from lanekit.timing.loops import take_samples
from lanekit.timing.protocols import Sampling, adaptive, fixed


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
        return Turn(take_samples(request, self.call, [0], self, cold, lambda: self.now))


def test_fixed_protocol_makes_exactly_the_original_calls():
    queue = Queue()
    series = fixed(queue.take, Sampling(1))
    assert queue.events == "cccs" + "cs" * 20 + "c" * 50 + "s" + ("cs" + "c" * 16 + "s") * 5
    assert {metric: own.samples_ns for metric, own in series.items()} == {
        LATENCY: [110] * 20, DISPATCH: [10] * 50, PIPELINE: [1610 // 16] * 5,
    }  # fmt: skip


def test_eviction_comes_before_each_sample_and_outside_it():
    queue = Queue()
    assert queue.take(TurnRequest(LATENCY, 2, lead_in=1), cold=True).samples_ns == [110, 110]
    assert queue.events == "cs" + "secs" * 2


def test_quantiles_use_the_prescribed_indices():
    assert quantiles(list(range(20))[::-1]) == (2, 10, 18)
    assert quantiles([7]) == (7, 7, 7)


def simulate(times, call_ns, **settings):
    spent = []

    def take(request):
        samples = list(itertools.islice(times, request.count))
        spent.append(sum(samples) * request.depth)
        return Turn(samples, calls=request.calls, driver_ns=spent[-1])

    return adaptive(take, Sampling(1.0, **settings), call_ns), sum(spent)


def test_a_steady_kernel_converges_early():
    series, spent_ns = simulate(itertools.repeat(10**6), 10**6)
    assert series[LATENCY].fields["stop"] == "converged"
    assert series[LATENCY].fields["warmup_stop"] == "settled"
    assert spent_ns < 0.6e9


def test_a_noisy_kernel_stops_at_the_budget():
    rng = random.Random(0)
    series, spent_ns = simulate((rng.randint(10**6, 3 * 10**6) for _ in itertools.count()), 10**6)
    assert series[LATENCY].fields["stop"] == "budget"
    assert 0.8e9 < spent_ns < 1.3e9


def test_warm_up_outlasts_falling_times():
    times = itertools.chain(range(4 * 10**6, 10**6, -(10**5)), itertools.repeat(10**6))
    assert set(simulate(times, 5 * 10**6)[0][LATENCY].samples_ns) == {10**6}


def test_a_slow_kernel_gets_few_calls_and_says_so():
    series, spent_ns = simulate(itertools.repeat(10**10), 10**10)
    assert series[LATENCY].fields == {"stop": "budget", "warmup_calls": 0, "warmup_stop": "budget"}
    assert (series[PIPELINE].fields["depth"], spent_ns) == (2, 5 * 10**10)


def test_counts_that_are_asked_for_are_exact():
    series, _ = simulate(itertools.repeat(10**6), 10**6, warmup=7, samples=33)
    assert (len(series[LATENCY].samples_ns), series[LATENCY].fields["warmup_calls"]) == (33, 7)


def series_of(samples, throttling=(), driver_ns=0, **counters):
    series = Series()
    counters = {"wall_ns": sum(samples), **counters}
    series.add(Turn(samples, counters, list(throttling), len(samples), driver_ns))
    return series


STEADY = [10**7] * 30


@pytest.mark.parametrize(
    ("series", "names"),
    [
        (series_of(STEADY), []),
        (series_of([10**7, 2 * 10**7, 10**7] * 10), ["spread"]),
        (series_of(list(range(10**7, 12 * 10**6, 10**5))), ["drift"]),
        (series_of(STEADY, waited_ns=10**8), ["preempted"]),
        (series_of(STEADY, stolen_ns=10**8), ["steal"]),
        (series_of(STEADY, faults=10**5), ["page-faults"]),
        (series_of(STEADY, throttling=["power cap"]), ["throttled"]),
        (series_of([90] * 30), ["clock-floor"]),
    ],
)
def test_each_fault_raises_its_flag_with_a_remedy(series, names):
    flags = flags_for(series, 40, device_timer=False)
    assert [flag["name"] for flag in flags] == names
    assert all(flag["cause"] and flag["remedy"] for flag in flags)


def rows_of(**measured):
    series = {f"{name}_ns": own for name, own in measured.items()}
    rows = Stream({"system": "x", "clock_floor_ns": 40}).measured_rows(
        parse_workload("scan_f32_9"), series, {}
    )
    return {row["metric"]: row for row in rows}


@pytest.mark.parametrize(
    ("kernel_ns", "timer", "shown"), [(9 * 10**6, "device", 9 * 10**6), (10**5, "wall", 10**7)]
)
def test_a_device_time_that_misses_the_work_gives_way_to_wall_time(kernel_ns, timer, shown):
    row = rows_of(
        latency=series_of(STEADY),
        kernel=series_of([kernel_ns] * 9),
        dispatch=series_of([10**4] * 9),
    )[KERNEL]
    assert (row["timer"], row["median_ns"]) == (timer, shown)
    assert [flag["name"] for flag in row["flags"]] == ["timer-gap"] * (timer == "wall")


def test_a_time_far_below_the_drivers_clock_is_flagged():
    row = rows_of(latency=series_of([10**4] * 10, driver_ns=10**8))[LATENCY]
    assert [flag["name"] for flag in row["flags"]] == ["too-fast"]


class FakeCuda:
    """One stream. Launching costs the host 400 µs, a kernel the GPU 10, and a cycle 1 ns."""

    def __init__(self):
        self.host = self.gpu = 0.0

    def _sleep(self, cycles):
        self.gpu = max(self.gpu, self.host) + cycles / 1000

    def launch(self):
        self.host += 400
        self.gpu = max(self.gpu, self.host) + 10

    def synchronize(self):
        self.host = max(self.host, self.gpu)

    def Event(self, enable_timing):
        event = SimpleNamespace()
        event.record = lambda: setattr(event, "at", max(self.gpu, self.host))
        event.query = lambda: event.at <= self.host
        event.elapsed_time = lambda end: (end.at - event.at) / 1000
        return event


def test_cuda_events_leave_launch_gaps_out():
    cuda = FakeCuda()
    assert (
        EventTimer(cuda).time_ns(lambda: [cuda.launch() for _ in range(12)], lambda: None)
        == 120_000
    )


def test_a_call_that_waits_for_the_gpu_has_no_device_time():
    cuda = FakeCuda()
    assert (
        EventTimer(cuda).time_ns(lambda: (cuda.launch(), cuda.synchronize()), lambda: None) is None
    )
