"""Turns that another program disturbed are taken again, by every contender alike."""

import itertools
from collections import Counter

import pytest

from lanekit.host.counters import denied_ns
from lanekit.model.outcome import Outcome
from lanekit.model.turn import LATENCY, Turn, TurnRequest
from lanekit.runner.contention import Contention
from lanekit.runner.order import balanced_order
from lanekit.timing.sampler import Quota, Retakes, sample
from lanekit.timing.stopping import SharedBudget

MS = 10**6


def play(disturbed, retakes):
    """Each turn's one sample is its own number, from 1."""
    numbers = itertools.count(1)

    def take(index, request):
        number = next(numbers)
        counters = {"wall_ns": MS, "denied_ns": MS // 2 if disturbed(number) else 0}
        return Turn([number], counters, driver_ns=MS)

    quota = Quota(TurnRequest(LATENCY, 1), SharedBudget(4 * MS, 1))
    return sample({0: quota, 1: quota}, take, lambda cycle: balanced_order(2, cycle), retakes)


@pytest.mark.parametrize("number", [3, 4])
def test_both_sides_lose_the_cycle_and_play_it_again_in_the_same_order(number):
    series = play(lambda own: own == number, Retakes(100 * MS))
    assert [own.samples_ns for own in series.values()] == [[1, 6, 7, 10], [2, 5, 8, 9]]


def test_retakes_end_when_their_time_does():
    series = play(lambda _: True, Retakes(6 * MS))
    assert series[0].samples_ns == [7, 10, 11, 14]


def test_a_contender_whose_own_threads_fill_the_cores_is_not_disturbed():
    waiting = {"wall_ns": 100, "waited_ns": 80}
    assert denied_ns(Counter(waiting, cpu_ns=200), cores=2) == 0
    assert denied_ns(Counter(waiting, cpu_ns=120), cores=2) == 80


def test_a_neighbour_that_stays_is_told_of_once_and_not_waited_for_until_it_goes():
    told = []
    neighbours = Contention(told.append)

    def match(disturbed):
        outcome = Outcome({LATENCY: play(disturbed, Retakes(MS))[0]})
        neighbours.notice([("torch", 2, outcome)])
        return neighbours.retakes().left_ns > 0

    assert [match(lambda _, own=own: own) for own in (False, True, True, False)] == [
        True,
        False,
        False,
        True,
    ]
    assert len(told) == 1 and "torch's cores" in told[0] and "--threads 1" in told[0]
