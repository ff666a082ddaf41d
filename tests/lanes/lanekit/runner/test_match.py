"""The order of turns, from its log."""

import itertools
from collections import Counter

import numpy as np
import pytest

from lanekit import Lane
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.settings import Settings
from lanekit.model.turn import Turn, TurnRequest
from lanekit.model.worker_messages import DeviceTraits, Finished, Hello, Prepare, Prepared, Resolve
from lanekit.runner.match import Match
from lanekit.runner.order import balanced_order, rotated
from support.in_process import local_worker


@pytest.mark.parametrize("count", range(2, 8))
def test_each_takes_each_place_and_follows_each_other_equally_often(count):
    orders = [balanced_order(count, cycle) for cycle in range(2 * count)]
    assert set(Counter(pair for order in orders for pair in enumerate(order)).values()) == {2}
    follows = Counter(pair for order in orders for pair in itertools.pairwise(order))
    assert (len(follows), set(follows.values())) == (count * (count - 1), {2})


def test_each_round_starts_further_along():
    assert ["".join(rotated(list("abcdef"), n, 3)) for n in range(3)] == [
        "abcdef",
        "cdefab",
        "efabcd",
    ]


class Logged:
    def __init__(self, name, log, awake, dies_at=None, device=None, call_ns=10**6, **settings):
        self.call_ns = call_ns
        self.name, self.log, self.awake, self.dies_at = name, log, awake, dies_at
        settings = Settings(**{"budget_s": 0.1, "warmup": 1, **settings})
        self.hello = Hello({}, settings, device or DeviceTraits())

    def resume(self):
        assert not self.awake
        self.awake.add(self.name)

    def pause(self):
        self.awake.remove(self.name)

    def perform(self, request):
        assert self.awake == {self.name}
        if not isinstance(request, TurnRequest):
            self.log.append((self.name, type(request).__name__.lower()))
            return Prepared(self.call_ns) if isinstance(request, Prepare) else Finished({})
        self.log.append((self.name, "warm" if request.warming else request.metric))
        if self.log.count((self.name, "latency_ns")) == self.dies_at:
            raise NotMeasured(Status.ERROR, "it died")
        return Turn([self.call_ns] * request.count, driver_ns=10**7)


def play(first_cycle=0, **workers):
    log, awake = [], set()
    outcomes = Match(
        [Logged(name, log, awake, **own) for name, own in workers.items()], True, first_cycle
    ).play([None] * len(workers), seed=0)
    return outcomes, lambda what: "".join(name for name, did in log if did == what), log


def test_all_verify_then_turns_alternate_then_all_verify_again():
    _, order_of, log = play(A={}, B={})
    assert order_of("latency_ns") == "ABBA" * 4 + "AB"
    assert [did for did, _ in itertools.groupby(did for _, did in log[4:])] == [
        "latency_ns",
        "pipeline_ns",
        "finish",
    ]
    assert play(1, A={}, B={})[1]("latency_ns").startswith("BAAB")


def test_every_metric_is_paired_where_it_can_be():
    _, order_of, _ = play(A={}, B={"device": DeviceTraits(asynchronous=True, has_timer=True)})
    assert (set(order_of("dispatch_ns")), set(order_of("kernel_ns"))) == ({"A", "B"}, {"B"})


def test_close_rivals_take_turns_of_one_size():
    outcomes, _, _ = play(A={"call_ns": 4_900_000}, B={"call_ns": 5_100_000}, C={"call_ns": 10**6})
    sizes = [
        {len(turn.samples_ns) for turn in own.measured["latency_ns"].turns} for own in outcomes
    ]
    assert sizes == [{1}, {1}, {10}]


def test_a_disturbed_warm_up_does_not_size_the_turns_of_later_samples():
    awake = set()
    workers = [Logged("A", [], awake), Logged("B", [], awake, call_ns=2 * 10**6)]
    match = Match(workers, paired=True)
    match.prepare([None, None], seed=0)
    workers[1].call_ns = 10**6
    sizes = [
        [len(own.measured["latency_ns"].turns[0].samples_ns) for own in match.take_samples()]
        for _ in range(2)
    ]
    assert sizes == [[10, 5], [10, 10]]


def test_a_death_costs_only_that_contenders_outcome():
    (a, b, c), order_of, _ = play(A={}, B={"dies_at": 2}, C={})
    assert (b.lost.note, a.lost, sorted(order_of("finish"))) == ("it died", None, ["A", "C"])
    assert len(a.measured["latency_ns"].turns) == len(c.measured["latency_ns"].turns) > 4


def test_each_contender_takes_its_own_count_or_budget():
    outcomes, order_of, _ = play(A={}, B={"budget_s": 0.2}, C={"samples": 7}, D={"samples": 333})
    latencies = [outcome.measured["latency_ns"] for outcome in outcomes]
    assert [(len(series.samples_ns), series.fields["stop"]) for series in latencies] == [
        (90, "budget"),
        (170, "budget"),
        (7, "count"),
        (333, "count"),
    ]
    assert sorted(order_of("latency_ns")[:16]) == sorted("ABCD" * 4)  # paired while all play


def test_workers_in_this_process_play_as_worker_processes_do():
    lanes = [Lane("right"), Lane("wrong"), Lane("also right")]
    for lane, function in zip(lanes, (np.sum, np.max, np.add.reduce)):
        lane.kernel("reduce")(function)
    workers = [
        local_worker(lane, ["--samples", "8", "--warmup", "1", "--budget", "0.001"])
        for lane in lanes
    ]
    specs = [worker.perform(Resolve(["reduce_f32_99", "unknown"])).specs[0] for worker in workers]
    right, wrong, also_right = Match(workers, paired=True).play(specs, seed=0)
    assert wrong.lost.status is Status.FAILED and not wrong.measured
    for outcome in (right, also_right):
        assert (outcome.lost, len(outcome.measured["latency_ns"].samples_ns)) == (None, 8)
