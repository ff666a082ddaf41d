"""KernelBench's score, and when a summary may have that name. The rows are made up."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from collate import load
from collate.render.formats import Format, render
from collate.render.view import View
from lanekit.model.problems import NO_SOLUTION
from lanekit.model.specs import ProblemSpec, TensorSpec, WorkloadSpec
from support.rows import stream, write

TERMS = {"math": "torch", "cache": "cold", "mode": "eager", "protocol": "adaptive"}
TWO = {"a": (900, 100), "b": (900, 100)}


def spec(name, **problem):
    tensors = (TensorSpec("x", (4,), "f32", "input"),)
    stated = ProblemSpec(name, "d", **{"dtype": "f32", **problem})
    return asdict(WorkloadSpec(name, name, "f32", (), tensors, 0, 0, 0, False, "d", stated, 0))


def run(times, name="r", shard=None, mine=None, problem=None, **meta):
    """`times` has the baseline's and the solution's device time or status. Rounds vary by 3%."""
    rows, specs = [], [spec(workload, **problem or {}) for workload in times]
    for slot, system in enumerate(("torch", "mine")):
        for number, drift in enumerate((0.97, 1.0, 1.03, 1.0)):
            pairing = {"run": name, "round": number, "slot": slot, "mode": "turns"}
            pairing |= {"shard": {"index": shard, "count": 2, "batch": "b"}} if shard else {}
            usual = {"device": "GPU", "device_type": "cuda", "config": TERMS, "pairing": pairing}
            stated = {**usual, **meta, **(mine or {} if slot else {})}
            found = {workload: pair[slot] for workload, pair in times.items()}
            rows += (new := stream(system, found, planned=[*times], workload_specs=specs, **stated))
            for row in new[1:]:
                _complete(row, f"{name}{number}", drift**slot)
    return write(f"{name}.jsonl", rows)


def _complete(row, pair, drift):
    if row["status"] == "ok":
        waits = (row["workload"], row["system"]) == ("waits", "mine")
        on_device = row["metric"] == "kernel_ns" and not waits
        ns = round(row["median_ns"] * drift) + (0 if on_device else 1000)
        if (row["workload"], row["system"]) == ("on the host", "mine") and not on_device:
            ns += 50_000_000
        row |= dict.fromkeys(("median_ns", "p10_ns", "p90_ns"), ns)
        row |= {"timer": "device" if on_device else "wall", "turns_ns": [ns]}
        row["pair"] = f"{pair}/{row['timer']}"
    elif row["workload"] in ("constant", "large"):
        row["at_fault"] = "reference" if row["workload"] == "constant" else "memory"
    elif row["status"] == "unsupported":
        row["note"] = NO_SOLUTION


def view(*files, metric=None, baseline=None):
    return View(load(*files), baseline, metric, 0.01)


def test_every_problem_counts_and_an_open_one_is_undecided():
    times = {
        "fast": (9000, 100), "close": (1000, 1000), "near 1.5": (150_000, 100_000),
        "slow": (600, 1000),
        "wrong": (100, "failed"), "absent": (100, "unsupported"), "crashes": (100, "error"),
        "constant": ("unsupported", "unsupported"), "large": (100, "error"),
        "waits": (1200, 1000),  # 1.1 times as fast by latency
    }  # fmt: skip
    shown = view(run(times))
    assert shown.summary == [
        "mine is right on 5 of 9 problems (56%). "
        "The rest: 1 wrong, 1 without a solution, 1 with an error, 1 too large to verify.",
        "On KernelBench's terms, over 10 problems in f32, mine has fast_0 50% (2 undecided), "
        "fast_0.5 50% (2 undecided), fast_0.8 40% (2 undecided), fast_1 30% (3 undecided), "
        "fast_1.5 10% (3 undecided) and fast_2 10% (2 undecided). "
        "On 1 of them a call has no device time, so latencies count.",
        "Undecided in fast_p, and otherwise not counted, because the problem verifies nothing, "
        "does not fit or does not run: constant.",
    ]
    score = json.loads(render(shown, Format.json))["batch"]["contenders"][1]["fast_p"]
    assert score["scores"][3] == {"p": 1, "share": 0.3, "count": 3, "undecided": 3}
    for form in (Format.table, Format.markdown, Format.html):
        assert "fast_1.5" in render(shown, form).replace("\\", "")


@pytest.mark.parametrize(
    ("changes", "shown", "because"),
    [
        ({"device_type": "cpu"}, {}, "it did not run on a CUDA or ROCm GPU"),
        ({"mine": {"config": TERMS | {"math": "tf32"}}}, {}, "mine ran with --math tf32"),
        ({"mine": {"config": TERMS | {"mode": "graph"}}}, {}, "mine ran with --mode graph"),
        ({"config": TERMS | {"cache": "warm"}}, {}, "torch ran with --cache warm"),
        ({"config": TERMS | {"NVIDIA_TF32_OVERRIDE": "0"}}, {}, "with NVIDIA_TF32_OVERRIDE"),
        ({"mine": {"device": "another"}}, {}, "more than one kind of GPU"),
        ({"problem": {"settings": {"n": 4}}}, {}, "changed the problems' sizes"),
        ({"problem": {"dtype": None}}, {}, "not cast to one dtype"),
        ({"shard": 1}, {}, "shards are missing"),
        ({}, {"metric": "latency"}, "not ranked by device time"),
        ({}, {"baseline": "mine"}, "the baseline is not torch"),
    ],
)
def test_on_other_terms_the_name_is_not_used(changes, shown, because):
    other = view(run(TWO, **changes), **shown)
    assert because in " ".join(other.summary)
    assert "fast_" not in render(other, Format.table) + render(other, Format.json)


def test_time_on_the_host_counts_against_a_solution():
    shown = view(run({"on the host": (120_000, 30_000), "b": (120_000, 30_000)}))
    assert [shown.batch.scores[1].fast_p.above(p) for p in (0, 0.5, 2)] == [2, 1, 1]
    assert "mine is slower than torch on on the host (4" in " ".join(
        render(shown, Format.table).split()
    )


def test_a_problem_that_fits_for_no_one_is_left_out():
    assert view(run({**TWO, "large": ("error", "error")})).batch.left_out == ["large"]


def test_an_ordinary_batch_says_nothing_of_kernelbench():
    ordinary = view(run(TWO, config=TERMS | {"math": "f32"}))
    assert len(ordinary.summary) == 1 and ordinary.reports()[0].metric == "latency_ns"


def test_shards_are_joined_only_on_the_same_terms():
    first, others = run(TWO, "1", 1, host="x"), {"c": (100, 900), "d": (100, 900)}
    joined = view(first, run(others, "2", 2, host="y")).summary
    assert "over 4 problems" in joined[1] and "fast_1 50%" in joined[1]
    apart = view(first, run(others, "2", 2, config=TERMS | {"math": "f32"}))
    scores = [score for score in apart.batch.scores if score.baseline]
    assert [score.verdicts for score in scores] == [{"faster": 2}, {"slower": 2}]
    assert "fast_" not in " ".join(apart.summary)


def test_of_several_samples_the_lowest_that_a_problem_has_counts():
    first = {"a": (9000, "failed"), "b": (9000, "unsupported"), "c": (9000, "unsupported")}
    rows = []
    for number, times in enumerate((first, dict.fromkeys(first, (9000, 100)))):
        for row in map(json.loads, Path(run(times)).read_text().splitlines()):
            if row["system"] == "mine" and row.get("meta"):
                row["pairing"] |= {"slot": 1 + number, "sample": {"of": "mine", "number": number}}
            rows += [row] if row["system"] == "mine" or not number else []
    summary = view(write("r.jsonl", rows)).summary
    assert "pass@2 100%" in summary[0]
    assert "mine, by each problem's first sample, has fast_0 67%" in summary[2]
    assert "fast_2 67%" in summary[2]
