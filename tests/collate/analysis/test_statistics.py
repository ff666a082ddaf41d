"""Intervals and gates on simulated noise."""

import math
import random

import pytest

from collate import load
from collate.analysis.gate import check
from lanekit.model import intervals
from support.rows import paired_run, stream, write


@pytest.mark.parametrize(
    ("alpha", "df", "t"),
    [
        (0.05, 1, 12.706),
        (0.05, 2, 4.303),
        (0.05, 5, 2.571),
        (0.05, 30, 2.042),
        (0.01, 5, 4.032),
        (0.001, 10, 4.587),
    ],
)
def test_t_agrees_with_the_printed_tables(alpha, df, t):
    assert intervals.t_critical(alpha, df) == pytest.approx(t, abs=1e-3)


def machine(noise, rng):
    """The machine's slowness at each turn."""
    speed, turn = 1.0, 0
    while True:
        turn += 1
        if noise == "two speeds" and rng.random() < 0.1:
            speed = 2.8 - speed
        spike = 5 if noise == "outliers" and rng.random() < 0.08 else 1
        yield speed * spike * (1 + turn / 200 * (noise == "drift")) * rng.lognormvariate(0, 0.01)


def simulate(noise, ratio, rng, process_noise=0.003):
    slowness, rounds = machine(noise, rng), []
    for round_ in range(6):
        costs, turns = [rng.lognormvariate(0, process_noise) * r for r in (ratio, 1)], ([], [])
        for cycle in range(24):
            for side in (0, 1) if (cycle + round_) % 2 else (1, 0):
                turns[side].append(round(1e6 * costs[side] * next(slowness)))
        rounds.append(turns)
    return rounds


@pytest.mark.parametrize("noise", ["plain", "drift", "two speeds", "outliers"])
def test_intervals_cover_and_two_percent_is_seen(noise):
    rng, trials = random.Random(0), 1000
    equal = [intervals.paired(simulate(noise, 1, rng)).interval() for _ in range(trials)]
    more = [intervals.paired(simulate(noise, 1.02, rng)).interval() for _ in range(trials)]
    assert 0.93 <= sum(low <= 1.02 <= high for low, high in more) / trials <= 0.975
    assert (
        sum(intervals.verdict(each, 0.01) in ("faster", "slower") for each in equal) / trials
        <= 0.05
    )
    assert sum(intervals.verdict(each, 0.01) == "slower" for each in more) / trials >= 0.95


def test_unpaired_intervals_cover():
    rng, covered = random.Random(0), 0
    for _ in range(1000):
        a, b = (sorted(round(1e6 * rng.lognormvariate(0, 0.2)) for _ in range(5)) for _ in "ab")
        low, high = intervals.unpaired(
            a[2] / b[2], intervals.Runs.of(a), intervals.Runs.of(b)
        ).interval()
        covered += low <= 1 <= high
    assert covered >= 940


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1.001, 1.009), "same"),
        ((1.005, 1.03), "slower"),
        ((0.9, 0.99), "faster"),
        ((0.98, 1.02), "unclear"),
        (None, "unclear"),
    ],
)
def test_verdicts(interval, verdict):
    assert intervals.verdict(interval, 0.01) == verdict


def test_the_gate_allows_for_the_number_of_workloads():
    turns = {
        "a": [[10**6]] * 6,
        "b": [[round(1.06e6 * math.exp(0.02 * (-1) ** n))] for n in range(6)],
    }
    one, many = (
        check(
            [
                load(
                    write("a.jsonl", paired_run(turns, [f"scan_f32_{n + 1}" for n in range(count)]))
                ).report()
            ],
            3,
        )
        for count in (1, 30)
    )
    assert (len(one.failures), len(many.failures), many.undecided) == (1, 0, 30)


@pytest.mark.parametrize(
    ("new", "fails"),
    [(1500, False), (5000, True), ("failed", True), ("timeout", True), ("unsupported", True)],
)
def test_single_runs_fail_the_gate_only_beyond_all_noise(new, fails):
    other = {"reduce_f32_9": 1000}
    report = load(
        write(
            "a.jsonl",
            stream("a", {**other, "scan_f32_9": 1000}),
            stream("b", {**other, "scan_f32_9": new}),
        )
    ).report()
    assert bool(check([report], 3).failures) == fails


@pytest.mark.parametrize(
    "streams",
    [
        [("a", 1000), ("a", 7000)],  # one column, so nothing is compared
        [("a", 1000), ("b", "unsupported")],
        [("a", "failed"), ("b", 1000)],
        [("a", 1000), ("b", 1000), ("b", "error")],
    ],
)
def test_the_gate_does_not_pass_for_want_of_evidence(streams):
    path = write("a.jsonl", *(stream(system, {"scan_f32_9": ns}) for system, ns in streams))
    assert check([load(path).report()], 3).failures


def test_two_rounds_catch_what_one_would():
    rows = paired_run({"a": [[1000], [1000]], "b": [[2800], [3600]]}, ["scan_f32_1", "scan_f32_2"])
    assert len(check([load(write("a.jsonl", rows)).report()], 3).failures) == 2
