"""A cache that gives right answers is caught by its speed, and noise is not mistaken for one."""

import itertools
from collections import Counter

import numpy as np
import pytest

from lanekit import Lane
from lanekit.host.clock import Clock
from lanekit.model.errors import WrongResult
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.verify import cached_answers
from support.in_process import measurement_of
from support.right_kernels import softmax

CAUGHT = "faster on inputs it has seen before"


def finish(cost):
    """Check a right kernel whose call takes `cost(inputs so far)` on a fake clock."""
    now, seen = [0], []

    def kernel(x):
        seen.append(x.tobytes())
        now[0] += cost(seen)
        return softmax(x)

    def read():
        now[0] += 1
        return now[0]

    lane = Lane("test")
    lane.kernel("softmax")(kernel)
    measurement = measurement_of(lane, "softmax_f32_8x8", clock=Clock(read, lambda seconds: None))
    measurement.prepare(0)
    measurement.turn(TurnRequest(LATENCY, 3))
    return measurement.finish(median_ns=1)


CACHES = {
    "all": lambda seen: seen[-1] in seen[:-1],
    "first": lambda seen: len(seen) > 1 and seen[-1] == seen[0],
    "last": lambda seen: seen[-2:] == [seen[-1]] * 2,
    "seen twice running": lambda seen: seen[-3:] == [seen[-1]] * 3,
}


@pytest.mark.parametrize("freed_bytes", [0, 2**40])
@pytest.mark.parametrize("cache", CACHES)
def test_a_cache_is_caught(cache, freed_bytes, monkeypatch):
    monkeypatch.setattr("lanekit.host.memory.freed_bytes", lambda: freed_bytes)
    monkeypatch.setattr("lanekit.host.memory.release_freed_memory", lambda **_: None)
    assert finish(lambda seen: 100)["output"] == "fresh"
    with pytest.raises(WrongResult, match=CAUGHT):
        finish(lambda seen: 0 if CACHES[cache](seen) else 100)


def test_a_cache_is_caught_when_other_programs_delay_a_tenth_of_the_calls():
    def cost(seen):
        return (0 if CACHES["all"](seen) else 100) + 5000 * (rng.random() < 0.1)

    for seed in range(5):
        rng = np.random.default_rng(seed)
        with pytest.raises(WrongResult, match=CAUGHT):
            finish(cost)


@pytest.mark.parametrize("period", [2, 3, 4, 6])
def test_a_delay_that_keeps_step_with_the_calls_is_no_cache(period):
    for phase in range(period):
        fields = finish(lambda seen, phase=phase: 170 if len(seen) % period == phase else 100)
        assert fields["output"] == "fresh"


def test_a_kernel_that_slows_with_every_call_has_no_cache():
    assert finish(lambda seen: 2 ** len(seen))["output"] == "fresh"


def test_the_worst_noise_refuses_under_1_in_5000_right_kernels():
    rule, chances, refused = cached_answers, Counter({0: 1.0}), 0.0
    for _ in rule._TRIALS:
        before, chances = chances, Counter()
        for score, step in itertools.product(before, (rule._SLOWER, rule._NOT_SLOWER)):
            if score + step > rule._CLEARED:
                chances[score + step] += before[score] / 2
        refused += chances.pop(rule._CAUGHT, 0)
    assert refused + chances.total() < 1 / 5000
