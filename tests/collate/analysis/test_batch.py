"""The summary of a batch, and joining its shards."""

from collate import load
from collate.render.first_lines import first_lines
from collate.render.view import View
from lanekit.model.problems import NO_SOLUTION
from support.rows import stream, write


def shard(times, index=1, count=1, run=None, **meta):
    """`times` has, for each problem, the baseline's and the solution's time or status."""
    rows = []
    for slot, system in enumerate(("torch", "mine")):
        place = {"index": index, "count": count, "batch": "b"}
        pairing = {
            "run": run or f"r{index}",
            "round": 0,
            "slot": slot,
            "mode": "turns",
            "shard": place,
        }
        by_problem = {name: pair[slot] for name, pair in times.items()}
        rows += stream(system, by_problem, pairing=pairing, planned=list(times), **meta)
    for row in (row for row in rows if "workload" in row):
        row["problem"] = {"name": row["workload"]}
        if row["workload"] == "constant":
            row["at_fault"] = "reference"
        elif row["status"] == "unsupported":
            row["note"] = NO_SOLUTION
    return write(f"{run or index}.jsonl", rows)


def summary(*files):
    return View(load(*files), None, None, 0.01).summary


def test_only_a_right_solution_that_is_surely_faster_counts_as_faster():
    times = {
        "fast": (900, 100), "close": (100, 99), "slow": (100, 900), "wrong": (100, "failed"),
        "absent": (100, "unsupported"), "constant": ("unsupported", "unsupported"),
    }  # fmt: skip
    assert summary(shard(times)) == [
        "mine is right on 3 of 5 problems (60%), and right and faster than torch on 1 (20%). "
        "On 1 more, it is not clear which is faster. The rest: 1 wrong, 1 without a solution.",
        "Not counted, because the problem verifies nothing, does not fit or does not run: constant.",
    ]


def test_shards_from_like_machines_share_their_columns():
    files = [
        shard({f"p{n}": (900, 100)}, n, 2, host=f"node{n}", device_identity=f"GPU-{n}")
        for n in (1, 2)
    ]
    results = load(*files)
    assert [(c.label, c.host) for c in results.columns] == [
        ("torch", "node1+1"),
        ("mine", "node1+1"),
    ]
    assert results.warnings == [] and "faster than torch on 2 (100%)" in summary(*files)[0]


def test_shards_from_unlike_machines_keep_their_columns_and_share_a_summary():
    files = [shard({f"p{n}": (900 * n**4, 100 * n**4)}, n, 2, device=f"chip {n}") for n in (1, 2)]
    (sentence,) = summary(*files)
    assert (
        len(load(*files).columns) == 4
        and "2 of 2 problems" in sentence
        and "on 2 (100%)" in sentence
    )


def test_one_shard_from_two_hosts_is_not_mixed():
    files = [shard({"p": (900, 100)}, 1, 2, run=host, host=host) for host in ("a", "b")]
    assert len(load(*files).columns) == 4


def test_a_missing_shard_is_said():
    files = [shard({f"p{n}": (900, 100)}, n, 4) for n in (1, 3)]
    assert load(*files).warnings == ["Of the batch's 4 shards, these are missing: 2 and 4"]
    assert next(first_lines(View(load(*files), None, None, 0.01))).text.endswith(
        "missing: 2 and 4."
    )
