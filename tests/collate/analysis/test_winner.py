"""No winner without evidence, and none that crashed."""

import pytest

from collate import load
from support.rows import paired_run, stream, write

A = "matmul_f32_256"
CRASHED = {"flags": [{"name": "crashed", "cause": "at first, it died"}]}


def outcome(*streams):
    (line,) = load(write("all.jsonl", *streams)).report().lines
    return line.winner.label if line.winner else line.no_winner


@pytest.mark.parametrize(
    ("ns", "expected"),
    [(639_000, "unclear"), (634_000, "unclear"), (1_200_000, "unclear"), (1_500_000, "a")],
)
def test_single_runs_win_only_far_beyond_noise(ns, expected):
    assert outcome(stream("a", {A: 634_000}), stream("b", {A: ns})) == expected


def test_one_paired_round_is_no_more_evidence():
    assert outcome(paired_run({"a": [[634] * 9], "b": [[639] * 9]})) == "unclear"


def test_a_useless_interval_does_not_hide_a_gap_far_beyond_noise():
    assert outcome(paired_run({"a": [[1000], [1000]], "b": [[9000], [30_000]]})) == "a"


def test_every_run_must_show_that_gap():
    assert outcome(paired_run({"a": [[1000], [1000]], "b": [[1000], [30_000]]})) == "unclear"


def test_the_winner_beats_every_rival_and_not_only_the_next():
    times = {"a": [[1000]] * 4, "b": [[1100]] * 4, "c": [[900], [2000], [800], [1900]]}
    assert outcome(paired_run(times)) == "unclear"


@pytest.mark.parametrize(
    "flaky",
    [
        stream("fast", {A: 10}) + stream("fast", {A: "error"}),
        stream("fast", {A: 10}) + stream("fast", {A: "timeout"}),
        stream("fast", {A: 10}, each=CRASHED),
    ],
)
def test_a_cell_that_crashed_in_some_runs_does_not_win(flaky):
    slow, slower, fastest = (stream(n, {A: t}) for n, t in (("a", 100), ("b", 1000), ("c", 1)))
    assert outcome(flaky, slow) == "crashed"
    assert outcome(flaky, slow, slower) == "a"
    assert outcome(flaky, fastest) == "c"


def test_pairs_outrank_medians_also_when_the_baseline_has_no_time():
    turns = {"b": [[1000, 1000, 3000, 3000, 3000]] * 4, "c": [[1050, 1050, 3150, 3150, 2000]] * 4}
    assert outcome(stream("a", {A: "unsupported"}), paired_run(turns)) == "b"
