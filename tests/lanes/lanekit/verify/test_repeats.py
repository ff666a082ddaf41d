"""A kernel that is wrong only now and then."""

import itertools
import random

import numpy as np
import pytest

from lanekit import Lane
from lanekit.host.clock import Clock
from lanekit.model.errors import WrongResult
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.verify.repeats import WANTED_CALLS
from support.in_process import measurement_of

NAME = "matmul_f32_12"


class Simulated:
    """A lane on a clock that only its kernel moves."""

    def __init__(self, kernel, call_ns=1000, **settings):
        self.now_ns = self.calls = 0

        def counted(*arguments):
            self.now_ns, self.calls = self.now_ns + call_ns, self.calls + 1
            return kernel(*arguments)

        lane = Lane("test")
        lane.kernel("matmul", **settings)(counted)
        clock = Clock(lambda: self.now_ns, lambda seconds: None)
        self.measurement = measurement_of(lane, NAME, clock=clock)

    def run(self, warming_calls=0):
        self.measurement.prepare(0)
        if warming_calls:
            self.measurement.turn(TurnRequest(LATENCY, warming_calls, warming=True, checking=True))
        return self.measurement.finish(median_ns=10**15)


def is_refused(simulated):
    try:
        simulated.run()
    except WrongResult:
        return True
    return False


def test_a_tile_that_is_left_unwritten_on_two_percent_of_calls_is_refused():
    rng = random.Random(0)

    def racy(a, b, out):
        rows = 8 if rng.random() < 0.02 else 12
        out[:rows] = a[:rows] @ b

    assert all(is_refused(Simulated(racy, out=True)) for _ in range(40))


def test_rows_count_the_calls_that_were_checked():
    simulated = Simulated(np.matmul)
    assert simulated.run()["calls_checked"] == WANTED_CALLS
    assert simulated.calls == WANTED_CALLS + 2  # one looks for a cache, and one measures memory


def test_a_slower_kernel_is_checked_in_its_warm_up_and_then_only_for_a_share_of_the_budget():
    without, warmed = (Simulated(np.matmul, call_ns=500_000).run(calls) for calls in (0, 200))
    assert 160 <= without["calls_checked"] < 180
    assert warmed["calls_checked"] == without["calls_checked"] + 200


@pytest.mark.parametrize(("call_ms", "least", "most"), [(19, 100, 100), (50, 40, 60), (900, 3, 20)])
def test_a_quick_kernel_gets_100_calls_and_a_slow_one_two_seconds(call_ms, least, most):
    assert least <= Simulated(np.matmul, call_ns=call_ms * 10**6).run()["calls_checked"] <= most


@pytest.mark.parametrize("fault", [0, 1e-3, np.nan])
def test_last_bits_may_vary_and_hide_no_fault(fault):
    rng, calls = np.random.default_rng(0), itertools.count()

    def atomic(a, b):
        order = rng.permutation(len(b))
        c = a[:, order] @ b[order]
        c[3, 4] += fault if next(calls) == 300 else 0  # one before it was only timed
        return c

    if fault:
        with pytest.raises(WrongResult, match=r"after 299 right ones.* at \[3, 4\]"):
            Simulated(atomic).run()
    else:
        assert Simulated(atomic).run()["calls_checked"] == WANTED_CALLS


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda a, out: a.fill(0), "changed its input 'a'"),
        (lambda a, out: np.lib.stride_tricks.as_strided(out, (13, 12))[12].fill(0), "outside"),
    ],
)
def test_a_stray_write_on_one_call_is_refused(spoil, cause):
    calls = itertools.count()

    def kernel(a, b, out):
        np.matmul(a, b, out=out)
        if next(calls) == 200:
            spoil(a, out)

    with pytest.raises(WrongResult, match=cause):
        Simulated(kernel, out=True).run()
