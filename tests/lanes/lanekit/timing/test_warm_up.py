"""Later rounds warm a kernel up for as long as it needed before."""

import pytest

from lanekit.model.series import Series
from lanekit.model.settings import Settings
from lanekit.model.turn import LATENCY, Turn, TurnRequest
from lanekit.model.worker_messages import DeviceTraits, Hello
from lanekit.timing.warm_up import Pace, warm_up

HELLO = Hello({}, Settings(budget_s=0.5), DeviceTraits())
MS = 10**6


def play(pace, cold_calls, steady_ns=MS, checked=1, cold=2.0):
    """One process whose first calls are slow. Return its warm-up, and its first timed sample."""
    made = checked

    def take(request):
        nonlocal made
        calls = range(made, made := made + request.count)
        times = [int(steady_ns * (cold if call < cold_calls else 1)) for call in calls]
        return Turn(times, driver_ns=sum(times))

    last_checked_ns = int(steady_ns * (cold if checked <= cold_calls else 1))
    warmed, latency = warm_up(take, last_checked_ns, HELLO, pace), Series()
    for _ in range(8):
        latency.add(take(TurnRequest(LATENCY, max(1, 10 * MS // steady_ns))))
    pace.learn(checked, warmed, latency)
    return warmed.calls, latency.samples_ns[0]


@pytest.mark.parametrize("cold", [1.1, 2.0])
@pytest.mark.parametrize("cold_calls", [1, 30, 100])
def test_a_later_round_is_warm_after_little_more_than_the_calls_needed(cold_calls, cold):
    pace = Pace()
    first, _ = play(pace, cold_calls, checked=8, cold=cold)
    for _ in range(5):
        calls, sample_ns = play(pace, cold_calls, cold=cold)
        assert sample_ns == MS and calls <= cold_calls + 20 < first


def test_a_slow_kernel_gets_back_the_calls_that_the_first_rounds_checks_gave_it():
    pace = Pace()
    assert play(pace, 4, 400 * MS, checked=8) == (0, 400 * MS)
    assert play(pace, 4, 400 * MS) == (4, 400 * MS)


def test_a_kernel_that_is_warm_at_once_gets_no_warm_up():
    pace = Pace()
    play(pace, 0, 400 * MS, checked=8)
    assert play(pace, 0, 400 * MS) == (0, 400 * MS)


def test_a_need_that_the_first_round_missed_is_still_met():
    pace = Pace()
    play(pace, 0)
    assert play(pace, 100)[1] == MS


def test_a_process_that_is_simply_slower_is_not_warmed_for_ever():
    pace = Pace()
    play(pace, 0)
    assert [play(pace, 0, 2 * MS)[0] for _ in range(2)] == [pytest.approx(125, abs=10), 0]


def on_a_gpu(pace, rising_turns):
    """The host bounds its calls, so only the clock shows that it is waking. Return that clock."""
    turns = 0

    def take(request):
        nonlocal turns
        turns += 1
        clock_mhz = int(1980 / 1.06 ** max(0, rising_turns - turns))
        return Turn([MS] * request.count, driver_ns=MS * request.count, clock_mhz=clock_mhz)

    warmed, latency = warm_up(take, MS, HELLO, pace), Series()
    latency.add(take(TurnRequest(LATENCY, 10)))
    pace.learn(1, warmed, latency)
    return latency.clocks_mhz[0], warmed.calls


def test_warm_up_waits_for_a_gpus_clock_in_every_round():
    pace = Pace()
    assert [on_a_gpu(pace, 30)[0], on_a_gpu(pace, 20)[0]] == [1980, 1980]
    assert on_a_gpu(pace, 0) == (1980, 8)
    assert on_a_gpu(pace, 99)[1] <= 256  # but only until a turn passes the plateau
