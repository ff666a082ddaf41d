"""Rare slow calls and a slow forward pass win nothing. The rows are made up."""

import numpy as np
import pytest

from collate import load
from collate.analysis.gate import check
from support.rows import paired_run, stream, write

STEADY = [400] * 8


def report_of(medians, means, forwards=None):
    """Each maps a contender to its time in each round."""
    rows = paired_run({name: [[ns] for ns in times] for name, times in medians.items()})
    for row in rows:
        if "pair" in row:
            number = int(row["pair"].removeprefix("r"))
            for field, times in (("mean_ns", means), ("forward_ns", forwards or {})):
                if row["system"] in times:
                    row[field] = int(times[row["system"]][number])
    return load(write("rows.jsonl", rows)).report()


def outcome(report):
    (line,) = report.lines
    winner = line.winner and line.winner.name
    return winner, line.comparisons[1].verdict, check([report], 5).verdict


def test_twice_the_total_time_loses_whichever_is_the_baseline():
    medians, means = {"steady": STEADY, "lumpy": [100] * 8}, {"steady": STEADY, "lumpy": [900] * 8}
    report = report_of(medians, means)
    assert outcome(report) == ("steady", "slower", "failed")
    assert report._overall.means[0].column.name == "steady"
    assert report.lines[0].cells[1].median_ns == 100
    assert report.lines[0].comparisons[1].marks == ("slow calls",)
    assert outcome(report_of(dict(reversed(medians.items())), means)) == (
        "steady",
        "faster",
        "passed",
    )


@pytest.mark.parametrize("rounds", [1, 2, 8])
def test_a_slow_call_that_was_seen_once_leaves_it_open(rounds):
    medians = {"steady": [4000] * rounds, "lumpy": [100] * rounds}
    means = {**medians, "lumpy": [100] * (rounds - 1) + [9000 * rounds]}
    assert outcome(report_of(medians, means)) == (None, "unclear", "undecided")


def test_equal_medians_are_not_the_same_with_a_tenth_more_in_all():
    report = report_of({"a": STEADY, "b": STEADY}, {"a": STEADY, "b": [440] * 8})
    assert outcome(report) == ("a", "slower", "failed")


def test_a_lumpy_kernel_that_is_quicker_in_all_still_wins():
    report = report_of({"a": STEADY, "b": [100] * 8}, {"a": STEADY, "b": [200] * 8})
    assert outcome(report) == ("b", "faster", "passed")
    assert report.lines[0].comparisons[1].ratio == pytest.approx(0.5)


@pytest.mark.parametrize(("ns", "expected"), [(380, ("b", "faster")), (400, (None, "same"))])
def test_stalls_that_nobody_accounted_for_change_nothing(ns, expected):
    rng, medians = np.random.default_rng(0), {"a": STEADY, "b": [ns] * 8}
    for _ in range(30):
        means = {name: times * (1 + rng.exponential(0.1, 8)) for name, times in medians.items()}
        assert outcome(report_of(medians, means)) == (*expected, "passed")


@pytest.mark.parametrize("means", [{}, {"b": [900] * 8}])
def test_rows_without_a_mean_are_judged_by_their_medians(means):
    assert outcome(report_of({"a": STEADY, "b": [100] * 8}, means)) == ("b", "faster", "passed")


@pytest.mark.parametrize(("runs", "verdict"), [(1, "unclear"), (3, "slower")])
def test_lanes_that_ran_alone_are_held_to_their_means_too(runs, verdict):
    streams = [
        stream(name, {"matmul_f32_256": median}, each={"mean_ns": mean})
        for name, median, mean in [("a", 400, 400), ("b", 100, 900)] * runs
    ]
    (line,) = load(write("rows.jsonl", *streams)).report().lines
    assert (line.comparisons[1].verdict, line.comparisons[1].ratio) == (
        verdict,
        pytest.approx(2.25),
    )


@pytest.mark.parametrize(
    ("theirs", "ours", "winner", "ratio", "marks"),
    [
        (200, 200, "b", 0.25, ()),
        (90_000, 90_000, "b", 0.25, ()),
        (200, 300, "b", 400 / 600, ("forward pass",)),
        (200, 3000, "a", 3100 / 600, ("forward pass",)),
        (9000, 9500, "a", 9600 / 9400, ("forward pass",)),
    ],
)
def test_a_forward_pass_counts_where_it_differs(theirs, ours, winner, ratio, marks):
    times = {"a": STEADY, "b": [100] * 8}
    (line,) = report_of(times, times, {"a": [theirs] * 8, "b": [ours] * 8}).lines
    against = line.comparisons[1]
    assert (line.winner.name, against.ratio, against.marks) == (winner, pytest.approx(ratio), marks)
