"""Columns, cells, ratios and what makes a comparison unfair."""

import re

import pytest

from collate import load
from lanekit.model.flags import POLICIES, flag
from support.rows import paired_run, stream, write

A, B = "matmul_f32_256", "softmax_f32_4096x4096"


def report(*streams, **settings):
    return load(write("all.jsonl", *streams)).report(**settings)


def test_ratio_winner_and_geometric_mean_over_what_all_have():
    made = report(
        stream("a", {A: 1000, B: 8000, "scan_f32_9": 5}),
        stream("b", {A: 4000, B: 4000, "scan_f32_9": "timeout"}),
    )
    assert [line.comparisons[1].ratio for line in made.lines] == [
        pytest.approx(4),
        pytest.approx(0.5),
        None,
    ]
    assert [line.winner and line.winner.label for line in made.lines] == ["a", None, None]
    assert (made.geomeans, made.common) == ([1, pytest.approx(2**0.5)], [A, B])
    assert made.lines[0].comparisons[1].low is None


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ({"host": "a"}, {"host": "b"}, ["t@a", "t@b"]),
        ({"device": "NVIDIA H100"}, {"device": "NVIDIA A100"}, ["t H100", "t A100"]),
        (
            {"config": {"mode": "eager"}},
            {"config": {"mode": "compile"}},
            ["t mode=eager", "t mode=compile"],
        ),
        ({"threads": 1}, {"threads": 2}, ["t threads=1", "t threads=2"]),
        ({"commits": {"t": "a" * 40}}, {"commits": {"t": "b" * 40}}, ["t aaaaaaaa", "t bbbbbbbb"]),
        ({"label": "before"}, {"label": "after"}, ["before", "after"]),
        ({"detail": "x"}, {"detail": "y"}, ["t #1", "t #2"]),
    ],
)
def test_concatenated_streams_that_differ_are_labelled_by_what_differs(first, second, labels):
    made = report(stream("t", {A: 100}, **first), stream("t", {A: 200}, **second))
    assert [column.label for column in made.columns] == labels


def test_repeated_runs_are_combined():
    files = [write(f"{ns}.jsonl", stream("t", {A: ns})) for ns in (300, 100, 200)]
    (cell,) = load(*files).cells()[A]
    assert (cell.median_ns, cell.runs, cell.samples, len(cell.rows)) == (200, 3, 60, 3)


def test_one_wrong_result_outranks_any_times_and_a_crash_is_flagged():
    lines = report(stream("t", {A: 100, B: 100}), stream("t", {A: "failed", B: "error"})).lines
    assert (lines[0].cells[0].status, lines[0].cells[0].median_ns) == ("failed", None)
    assert (lines[1].cells[0].median_ns, lines[1].cells[0].flag_names) == (100, ("incomplete",))


@pytest.mark.parametrize("name", ["incomplete", "runs-differ"])
def test_a_rows_own_flag_may_share_a_name_with_the_collators(name):
    flags = [{"name": name, "cause": "its own"}]
    results = load(write("a.jsonl", stream("a", {A: 100}, each={"flags": flags})))
    assert results.cells()[A][0].flags == flags


def test_foreign_files_merge_unless_they_measure_the_same_workload():
    one, other, rival = (
        write(name, stream("accy", times, foreign=True))
        for name, times in (("one.jsonl", {A: 1}), ("other.jsonl", {B: 2}), ("rival.jsonl", {A: 3}))
    )
    assert [(column.label, column.runs) for column in load(one, other).columns] == [("accy", 1)]
    assert [column.label for column in load(one, rival).columns] == [
        "accy one.jsonl",
        "accy rival.jsonl",
    ]


def test_spellings_of_one_workload_join():
    (line,) = report(
        stream("a", {"matmul_f32_1k": 100}), stream("b", {"matmul_f32_1024": 200})
    ).lines
    assert line.comparisons[1].ratio == pytest.approx(2)


def test_a_device_time_and_a_wall_time_have_no_ratio_and_no_winner():
    (line,) = report(
        stream("a", {A: 100}), stream("b", {A: 50}, each={"timer": "device"}), metric="kernel"
    ).lines
    assert (line.comparisons[1].ratio, line.comparisons[1].marks, line.winner) == (
        None,
        ("timer",),
        None,
    )


@pytest.mark.parametrize(
    ("mark", "settings"),
    [
        ("device", {"device": "gpu"}),
        ("threads", {"threads": 1}),
        ("cache", {"config": {"cache": "cold"}}),
        ("math", {"each": {"math": "tf32"}}),
    ],
)
def test_unlike_conditions_are_marked_and_tiers_have_no_winner(mark, settings):
    (line,) = report(stream("a", {A: 100}), stream("b", {A: 20}, **settings)).lines
    assert line.comparisons[1].marks == (mark, "unpaired")
    assert (line.winner is None) == (mark == "math")


def test_a_foreign_cost_is_warned_of_and_kept():
    results = load(write("a.jsonl", stream("accy", {A: 100}, foreign=True, each={"flops": 7})))
    assert "counts 7 flops" in results.warnings[0]
    assert results.cells()[A][0].flops == 7


def test_pairs_cancel_noise_that_both_sides_saw():
    noise = [[10**6 * (1 + (turn * round_) % 3) for turn in range(9)] for round_ in range(6)]
    more = [[int(ns * 1.02) + number for ns in turns] for number, turns in enumerate(noise)]
    (line,) = report(paired_run({"a": noise, "b": more, "c": noise})).lines
    slower, same = line.comparisons[1:]
    assert (slower.verdict, slower.paired_rounds, same.verdict) == ("slower", 6, "same")
    assert 1.019 < slower.low < slower.high < 1.021
    assert line.no_winner == "tie"


def test_a_baseline_that_is_no_column_lists_the_labels():
    with pytest.raises(ValueError, match="choose from 'a', 'b'"):
        report(stream("a", {A: 1}), stream("b", {A: 2}), baseline="c")


CEILINGS = {
    "ceilings": {"flops_per_s": 1e11, "bytes_per_s": 1e10, "lower_bound": False},
    "machine": {"cache_bytes": 2**20},
}


@pytest.mark.parametrize(
    ("workload", "ns", "share", "flags", "bound"),
    [
        (A, 671_089, 0.5, "", "compute"),
        (A, 167_772, 2, "impossible", "compute"),
        (B, 26_843_546, 0.5, "", "memory"),
        (B, 6_710_886, 2, "impossible", "memory"),
        ("softmax_f32_256x256", 26_214, 2, "", "memory"),  # it fits in cache
    ],
)
def test_any_lanes_ceilings_give_a_roofline_on_that_device(workload, ns, share, flags, bound):
    record = load(
        write("a.jsonl", stream("t", {workload: ns}), stream("asm", {}, **CEILINGS))
    ).records("latency")[0]
    assert (record["roofline_share"], record["flags"], record["bound"]) == (
        pytest.approx(share, rel=1e-3),
        flags,
        bound,
    )


def test_a_mostly_idle_device_is_bound_by_dispatch():
    rows = stream("t", {A: 100_000})
    rows[1] |= {"timer": "device", "median_ns": 9000, "p10_ns": 9000}
    record = load(write("a.jsonl", rows)).records("latency")[0]
    assert record["bound"] == "dispatch"
    assert "9.00 µs of 100 µs" in record["bound_because"]


def test_two_runs_combine_without_bias_and_are_flagged_if_far_apart():
    (cell,) = report(stream("t", {A: 1000}), stream("t", {A: 9000})).lines[0].cells
    assert (cell.median_ns, cell.flag_names) == (3000, ("runs-differ",))
    assert "1.00 µs to 9.00 µs" in cell.flags[0]["cause"]


def test_a_round_that_was_measured_again_keeps_its_later_time_and_any_failure():
    pairing = {"run": "r", "round": 0, "slot": 0, "mode": "turns"}
    first = stream("t", {A: 100, B: "failed", "scan_f32_9": 300}, pairing=pairing)
    lines = report(first, stream("t", {A: 200, B: 200}, pairing=pairing)).lines
    assert [(line.cells[0].status, line.cells[0].median_ns) for line in lines] == [
        ("ok", 200),
        ("failed", None),
        ("ok", 300),
    ]


@pytest.mark.parametrize(
    ("meta", "timer"),
    [
        ({"detail": "tinygrad=0.14.0, TinyJit on CUDA, CUDARenderer"}, "device+launch"),
        ({"detail": "tinygrad=0.14.0, launched on tinygrad's AMD"}, "device+launch"),
        ({"detail": "tinygrad=0.14.0, TinyJit on CUDA", "timer_floor_ns": 2000}, "device"),
        ({"detail": "tinygrad=0.14.0, TinyJit on CL"}, "device"),
    ],
)
def test_a_stored_time_that_holds_launches_has_no_ratio_to_a_gated_one(meta, timer):
    times, each = {"scan_f32_9": 9000}, {"timer": "device"}
    both = stream("torch", times, each=each), stream("tinygrad", times, each=each, **meta)
    (line,) = load(write("rows", *both)).report("kernel_ns").lines
    assert (line.cells[1].timer, bool(line.comparisons[1].ratio)) == (timer, timer == "device")


def test_such_a_time_shares_no_column_with_todays():
    old, new = (
        stream(
            "tinygrad", {"scan_f32_9": ns}, each={"timer": "device"}, detail="TinyJit on NV", **meta
        )
        for ns, meta in ((400_000, {}), (6000, {"timer_floor_ns": 500}))
    )
    report = load(write("rows", old, new)).report("kernel_ns")
    assert [column.label for column in report.columns] == ["tinygrad", "tinygrad (new timer)"]
    assert [cell.median_ns for cell in report.lines[0].cells] == [400_000, 6000]


@pytest.mark.parametrize("name", POLICIES)
def test_a_remedy_names_only_what_the_command_in_use_has(name):
    each = {"flags": [flag(name, "made up")]}
    pairing = {"run": "r", "round": 0, "slot": 0, "mode": "turns"}
    in_a_run, in_process = (
        report(stream("t", {A: 100}, each=each, pairing=pairing, **meta)).lines[0].cells[0].flags[0]
        for meta in ({}, {"one_process": True})
    )
    outside_quotes = re.sub(r"'LANE .*?'", "", in_a_run["remedy"])
    assert "versus run" not in outside_quotes
    assert set(re.findall(r"--[\w-]+", outside_quotes)) <= {"--cooldown", "--threads", "--metric"}
    assert "--" not in in_process["remedy"]
