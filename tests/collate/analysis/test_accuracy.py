"""Speed that was bought with accuracy, in a diff and at the gate. All rows are made up."""

import json

import numpy as np
import pytest

from support.programs import versus
from support.rows import stream, write

LARGE, SCALAR = "matmul_f32_256", "reduce_f32_4096"
NONE = "none"


def gated(old, new, workload=LARGE, new_ns=100):
    files = [
        write(
            f"{age}.jsonl", stream("k", {workload: ns}, each={} if loss == NONE else {"loss": loss})
        )
        for age, ns, loss in (("old", 1000, old), ("new", new_ns, new))
    ]
    ran = versus("diff", *files, "--fail-if-slower", "5", "--format", "json")
    return ran.status, json.loads(ran.out)


@pytest.mark.parametrize(
    ("old", "new", "before", "after"),
    [
        (0.11, 0.14, "11%", "14%"),
        (NONE, 0.02, "none", "2%"),
        (NONE, 0, "none", "0%"),
        (0, 0.001, "0%", "0.1%"),
        (0.11, None, "11%", "unknown"),
        (None, 0.11, "unknown", "11%"),
    ],
)
def test_a_gain_with_more_loss_is_undecided_and_shows_both(old, new, before, after):
    status, report = gated(old, new)
    assert status != 0 and report["gate"]["verdict"] == "undecided"
    assert report["gate"]["doubts"] == [
        f"new k, {LARGE}: its loss is {after}, and the baseline's {before}"
    ]
    warning, headline = report["answer"][1:]
    assert warning == f"Warning: new k: its loss went from {before} to {after} on {LARGE}."
    was = "" if old == NONE else f" at {before} loss"
    assert headline.startswith(f"new k at {after} loss is faster than old k{was}:")


@pytest.mark.parametrize(("old", "new"), [(0.11, 0.12), (0.11, 0.02), (0.11, NONE), (0, 2e-7)])
def test_a_like_or_smaller_loss_passes(old, new):
    status, report = gated(old, new)
    assert (status, report["gate"]["verdict"], report["warnings"]) == (0, "passed", [])


def test_a_small_result_gets_more_room_but_not_any():
    assert gated(0.1, 0.15, SCALAR)[1]["gate"]["verdict"] == "passed"
    assert gated(0.1, 0.25, SCALAR)[1]["gate"]["verdict"] == "undecided"


@pytest.mark.parametrize("bits", [4, 8])
def test_one_quantiser_on_fresh_arguments_passes(bits):
    def loss(seed):
        rng = np.random.default_rng(seed)
        x, w = rng.normal(size=(4, 256)), rng.normal(size=(64, 256))
        step = abs(w).max(axis=1, keepdims=True) / (2 ** (bits - 1) - 1)
        return np.linalg.norm(x @ (np.round(w / step) * step - w).T) / np.linalg.norm(x @ w.T)

    losses = [loss(seed) for seed in range(10)]
    assert gated(min(losses), max(losses), "matmul_f32_4x64x64")[1]["gate"]["verdict"] == "passed"


def test_a_slowdown_still_fails_and_says_what_it_bought():
    (failure,) = gated(0.11, NONE, new_ns=9000)[1]["gate"]["failures"]
    assert failure.endswith("its loss is none, and the baseline's 11%")


def test_within_one_run_the_loss_is_held_to_the_baselines(race):
    path = write("a.jsonl", race({"bf16": 900_000, "int4": 400_000}, {"int4": [0.11]}))
    assert "Gate undecided: 1 with a larger" in versus("collate", path, "--fail-if-slower", "5").out
