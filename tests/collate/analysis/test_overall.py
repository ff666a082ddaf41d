"""The overall ratio, its interval and its verdict."""

import math
import random

import pytest

from collate import load
from support.rows import measured, paired_run, stream, write

A, B = "scan_f32_8", "scan_f32_9"


def overall_of(*streams):
    return load(write("all.jsonl", *streams)).report()._overall


def verdict(*streams):
    found = overall_of(*streams)
    return found.lead.verdict, found.means[0].column.name, found.lead.rival.column.name


def run(times_by_system):
    """Each system has, for each round, a time for each workload."""
    rows = []
    for slot, (system, rounds) in enumerate(times_by_system.items()):
        for number, times in enumerate(rounds):
            pairing = {"run": "r", "round": number, "slot": slot, "mode": "turns"}
            named = {f"workload{n}": round(ns) for n, ns in enumerate(times)}
            (meta,) = stream(system, {}, pairing=pairing)
            rows.append(meta)
            for name, ns in named.items():
                fields = {"pair": f"{number} {name}", "turns_ns": [ns]}
                rows.append(measured(system, name, ns, stream_id=meta["stream_id"], **fields))
    return rows


def test_for_one_workload_it_is_that_workloads_interval():
    found = overall_of(paired_run({"a": [[1000]] * 4, "b": [[900], [920], [890], [905]]}))
    alone = load("all.jsonl").report().lines[0].comparisons[1]
    assert found.means[0].interval == pytest.approx((alone.low, alone.high))
    assert (found.lead.verdict, found.means[0].ratio) == ("fastest", pytest.approx(alone.ratio))


@pytest.mark.parametrize(("shared", "separate", "widest"), [(0.05, 0.005, 0.07), (0, 0.05, 0.03)])
def test_it_covers_the_truth_whether_or_not_a_round_moves_its_workloads_together(
    shared, separate, widest
):
    rng, hits, halves = random.Random(1), 0, []
    for _ in range(150):
        moves = [rng.gauss(0, shared) for _ in range(6)]
        noisy = [
            [2e6 * math.exp(move + rng.gauss(0, separate)) for _ in range(6)] for move in moves
        ]
        low, high = overall_of(run({"a": [[1e6] * 6] * 6, "b": noisy})).means[1].interval
        hits += low < 2 < high
        halves.append(math.log(high / low) / 2)
    assert hits >= 135 and sum(halves) / len(halves) < widest


def test_errors_that_cancel_by_chance_do_not_make_it_sure():
    opposite = [[1e6 * move, 1e6 / move] for move in (1.1, 0.9, 1.05, 0.95)]
    low, high = overall_of(run({"a": [[2e6, 2e6]] * 4, "b": opposite})).means[0].interval
    assert high / low > 1.2


def test_a_noisy_baseline_does_not_blur_two_others():
    base = [[1e6 * speed] * 2 for speed in (1, 1.3, 0.8, 1.2, 0.9)]
    b, c = [[5e5, 5e5]] * 5, [[4.9e5, 5.5e5]] * 5
    assert verdict(run({"a": base, "b": b, "c": c})) == ("fastest", "b", "c")


def test_single_runs_need_a_gap_far_beyond_noise():
    base = stream("a", {A: 1000, B: 1000})
    assert verdict(base, stream("b", {A: 1500, B: 1500})) == ("unclear", "a", "b")
    assert verdict(base, stream("b", {A: 1500, B: 9000})) == ("fastest", "a", "b")
    assert overall_of(base, stream("b", {A: 9000, B: 9000})).means[1].interval is None


def test_equals_are_the_same_and_tiers_have_no_verdict():
    assert verdict(paired_run({"a": [[1000]] * 4, "b": [[1001]] * 4}, (A, B)))[0] == "same"
    assert verdict(stream("a", {A: 900}), stream("b", {A: 9}, each={"math": "tf32"}))[0] == "tiers"


def test_a_wrong_baseline_leaves_the_others_their_contest():
    found = overall_of(stream("a", {A: "failed"}), stream("b", {A: 900}), stream("c", {A: 90}))
    assert (found.anchor.name, found.lead.verdict, found.means[0].column.name) == (
        "b",
        "fastest",
        "c",
    )


def test_a_workload_that_crashed_in_some_run_is_left_out():
    flaky = stream("b", {A: 1, B: 9000}) + stream("b", {A: "error"})
    found = overall_of(stream("a", {A: 1000, B: 1000}), flaky)
    assert (found.counted, found.means[0].column.name) == ([1], "a")


@pytest.mark.parametrize(("elsewhere", "expected"), [(3000, "depends"), (900, "fastest")])
def test_a_third_contenders_holes_do_not_decide_between_two_others(elsewhere, expected):
    times = {"a": [1100, 1000, 1000], "b": [1000, elsewhere, elsewhere], "c": [9000]}
    assert verdict(run({name: [by_workload] * 4 for name, by_workload in times.items()})) == (
        expected,
        "b",
        "a",
    )
