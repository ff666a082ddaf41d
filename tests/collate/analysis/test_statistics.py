"""Intervals and gates on simulated noise."""

import math
import random

import numpy as np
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


def slowness(noise, rng, trials, turns):
    """Of the machine, at each turn of each trial."""
    shape = (trials, turns)
    factor = rng.lognormal(0, 0.01, shape)
    if noise == "two speeds":
        return factor * np.where((rng.random(shape) < 0.1).cumsum(1) % 2, 1.8, 1)
    if noise == "outliers":
        return factor * np.where(rng.random(shape) < 0.08, 5, 1)
    return factor * (1 + np.arange(1, turns + 1) / 200 * (noise == "drift"))


def simulate(noise, ratio, rng, trials, rounds=6, cycles=24):
    """Each trial's interval. The two sides swap places in every cycle, and each process differs."""
    times = slowness(noise, rng, trials, rounds * cycles * 2).reshape(trials, rounds, cycles, 2)
    is_swapped = np.add.outer(range(rounds), range(cycles)) % 2 == 0
    times = np.where(is_swapped[..., None], times[..., ::-1], times)
    costs = rng.lognormal(0, 0.003, (trials, rounds, 1, 2)) * [ratio, 1]
    by_side = np.rint(1e6 * costs * times).astype(int).swapaxes(2, 3)
    return [intervals.paired(trial.tolist()).interval() for trial in by_side]


@pytest.mark.parametrize("noise", ["plain", "drift", "two speeds", "outliers"])
def test_intervals_cover_and_two_percent_is_seen(noise):
    rng, trials = np.random.default_rng(0), 1000
    equal, more = (simulate(noise, ratio, rng, trials) for ratio in (1, 1.02))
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


@pytest.mark.parametrize("sizes", [[1, 4, 4], [1] + [4] * 8, [1] + [8] * 5])
def test_an_interval_allows_for_what_forks_of_one_parent_share(sizes):
    rng, parents = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes).tolist()
    logs = rng.normal(0, 0.04, (1500, len(parents)))
    logs += rng.normal(0, 0.014, (1500, len(sizes)))[:, parents]

    def missed(*given):
        found = (intervals.of_rounds(values, *given).interval() for values in logs.tolist())
        return np.mean([not low < 1 < high for low, high in found])

    assert missed(parents) < 0.06 < missed()


def test_rounds_of_fresh_processes_keep_students_interval():
    values = [0.01, 0.03, -0.02, 0.0]
    assert intervals.of_rounds(values, range(4)) == intervals.of_rounds(values)


def test_stored_rounds_of_one_parent_give_a_wider_interval():
    def width(parents):
        stepped = [[ns] for ns in (1000, 1040, 1080) for _ in range(4)]
        rows = paired_run({"a": [[1000]] * 12, "b": stepped})
        for pairing in (row["pairing"] for row in rows if row.get("meta") and parents):
            pairing["parent"] = pairing["round"] // 4 * 4
        (line,) = load(write("rows.jsonl", rows)).report().lines
        return line.comparisons[1].high / line.comparisons[1].low

    assert width(parents=True) > 1.05 * width(parents=False)
