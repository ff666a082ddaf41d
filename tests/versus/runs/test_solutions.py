"""KernelBench solutions as contenders."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from collate import load
from lanekit.model.errors import UsageError
from support.problems import FORWARD, LAYER, write_problem, write_solution
from support.programs import BRIEF, VIA, lane, versus
from versus.runs.contenders import resolve_all
from versus.runs.workloads import select_workloads


def matched(written, *patterns, **keywords):
    chosen = select_workloads(patterns, resolve_all([written], None, None, []), **keywords)
    firsts = {n: path for c in reversed(chosen.contenders) for n, path in c.solutions.items()}
    return {name: os.path.relpath(firsts[name]) for name in chosen.workloads if name in firsts}


def test_a_folder_is_matched_by_file_name_or_by_kernelbenchs_naming():
    for name in ("level1/1_a", "level1/2_b", "level1/3_c", "level2/1_d", "level2/2_e"):
        write_problem(f"{name}.py")
    generated = [f"level_{n}_problem_1_sample_{s}_kernel.py" for n, s in ((1, 10), (1, 2), (2, 0))]
    for name in ("2_b.py", "level2/2_e.py", *generated):
        write_solution(f"my runs/{name}")
    assert matched("my runs", "level1", "level2") == {
        "1_a": f"my runs/{generated[1]}",
        "2_b": "my runs/2_b.py",
        "1_d": f"my runs/{generated[2]}",
        "2_e": "my runs/level2/2_e.py",
    }
    assert list(matched("my runs/2_b.py", "level1")) == ["2_b"]
    assert list(matched(write_solution("any.py", called="Model"), "level2")) == ["1_d", "2_e"]
    assert matched(write_solution("flags.py", top="import argparse", called="Model"), "level2")
    assert matched(write_solution("talks.py", top="# faster than torchlane"), "level2")


@pytest.mark.parametrize(
    ("written", "pattern", "cause"),
    [
        ("s/other.py", "quick", "name its problem with -w"),
        ("s", "p.py", "no file in .* matches a problem"),
        ("misnamed.py", "p.py", "defines no class ModelNew"),
    ],
)
def test_a_mistake_is_named(written, pattern, cause):
    (
        write_problem("p.py"),
        write_solution("s/other.py"),
        write_solution("misnamed.py", called="Fast"),
    )
    with pytest.raises(UsageError, match=cause):
        matched(written, pattern)


def test_shards_part_the_workloads_among_them():
    contenders = resolve_all(["torch"], None, None, [])
    shards = [select_workloads(["quick"], contenders, shard=f"{i}/3") for i in (1, 2, 3)]
    names = [name for own in shards for name in own.workloads]
    assert sorted(names) == sorted(select_workloads(["quick"], contenders).workloads)
    assert len({own.shard.batch for own in shards}) == 1
    for shard, cause in (("0/3", "--array=1-N"), ("4/3", "from 1 to N"), ("1/14", "too few")):
        with pytest.raises(UsageError, match=cause):
            select_workloads(["quick"], contenders, shard=shard)


def verdicts(ran):
    """By problem, the first word of its verdict, and its note."""
    blocks = ran.out.partition("\n\n")[0].replace("\n          ", " ").splitlines()
    return {line.split()[2]: (line.split()[0], " ".join(line.split()[3:])) for line in blocks}


NORM = "self.norm = nn.LayerNorm(features)"
OWN = "self.w = nn.Parameter(torch.randn(features, features))\nself.b = nn.Parameter(torch.randn(features))"
RIGHT = {
    "inherits": {"top": ""},
    "other_seed": {"init": f"torch.rand(3)\n{LAYER}"},
    "other_names": {"init": f"{OWN}\n{NORM}", "forward": "self.norm((x @ self.w.T + self.b).relu())"},
    "repacks": {
        "init": f"{LAYER}\nself.gemm.weight.data = self.gemm.weight.data.T.contiguous()",
        "forward": "self.norm((x @ self.gemm.weight + self.gemm.bias).relu())",
    },
    "caches": {
        "init": f"{LAYER}\nself.wt = None",
        "forward": "self.wt = self.gemm.weight.T.contiguous() if self.wt is None else self.wt\nself.norm((x @ self.wt + self.gemm.bias).relu())",
    },
    "closes_over": {
        "init": f"{LAYER}\nwt = self.gemm.weight.detach().T.contiguous()\nself.product = lambda x: x @ wt",
        "forward": "self.norm((self.product(x) + self.gemm.bias).relu())",
    },
    "knows_its_size": {"top": "batch_size = 8\nshape = batch_size, 24", "forward": f"x = x.view(shape)\n{FORWARD}"},
}  # fmt: skip
WRONG = {
    # Each of the first three passes on the problem's own inputs and weights.
    "no_affine": {"forward": "nn.functional.layer_norm(self.gemm(x).relu(), [features])"},
    "no_norm_weights": {
        "init": "self.gemm = nn.Linear(features, features)",
        "forward": "nn.functional.layer_norm(self.gemm(x).relu(), [24])",
    },
    "only_positive": {"forward": "self.norm(self.gemm(x.abs()).relu())"},
    "patches": {"top": "torch.Tensor.relu = lambda x: x"},
    "writes": {"forward": f"y = {FORWARD}\nx.zero_()\ny"},
}


@pytest.mark.full
def test_right_solutions_pass_however_they_hold_their_weights_and_wrong_ones_do_not():
    for name, parts in (RIGHT | WRONG).items():
        write_problem(f"p/{name}.py"), write_solution(f"s/{name}.py", **parts)
    write_problem("p/unsolved.py"), write_problem("p/broken.py")
    Path("s/broken.py").write_text("```python\n")
    ran = versus("check", "s", "-w", "p", "--set", "batch_size=6", "--via", VIA)
    found = {name.partition("[")[0]: own for name, own in verdicts(ran).items()}
    assert {name: word for name, (word, _) in found.items()} == {
        **dict.fromkeys(RIGHT, "right"), **dict.fromkeys(WRONG, "WRONG"),
        "unsolved": "skipped", "broken": "ERROR",
    }, ran.out  # fmt: skip
    assert "cannot be read as Python" in found["broken"][1]
    assert ran.status == 1 and "s is right on 7 of 14 problems (50%)" in ran.out
    assert "must not patch" in found["patches"][1] and "norm.weight" in found["no_norm_weights"][1]


@pytest.mark.full
def test_torchlane_takes_problems_of_every_form():
    forms = {
        "constant": {"forward": f"{FORWARD}.mean(1)"},
        "labels": {"init": "", "forward": "nn.functional.cross_entropy(x, rest[0]) * rest[1]", "inputs": "torch.rand(shape), torch.randint(features, [batch_size]), 2.5"},
        "indices": {"init": "", "forward": "x.argmax(1)"},
        "eval": {"init": "self.steps = nn.Sequential(nn.BatchNorm1d(features), nn.Dropout())", "forward": "self.steps(x)"},
        "in_place": {"init": "", "forward": "x.relu_() + 1"},
        "needs_values": {"init": "", "forward": "x / x.abs().max().item()"},
        "huge": {"sizes": "batch_size, features = 2**40, 24\nshape = batch_size, features"},
        "raises": {"forward": "x.no_such_method()"},
    }  # fmt: skip
    for name, parts in forms.items():
        write_problem(f"p/{name}.py", **parts)
    rows = lane("torchlane", "--device", "cpu", "-w", "p").by_workload()
    notes = {name: row["note"] for name, row in rows.items() if row["status"] != "ok"}
    assert notes.keys() == {"constant", "huge", "raises"}, notes
    assert "verifies nothing" in notes["constant"] and "no_such_method" in notes["raises"]
    assert "before allocating" in notes["huge"] and "--fit" in notes["huge"]
    assert {rows[name]["at_fault"] for name in notes} == {"reference", "memory"}
    assert [row["problem"]["name"] for row in rows.values()] == sorted(forms)


@pytest.mark.full
def test_a_batch_is_fitted_run_in_shards_resumed_and_joined():
    sizes = "batch_size, features = 2**30, 24\nshape = batch_size, features"
    write_problem("p/1_slow.py", forward=f"__import__('time').sleep(0.005)\n{FORWARD}", sizes=sizes)
    write_problem("p/2_plain.py")
    write_solution("s/1_slow.py"), write_solution("s/2_plain.py", forward="self.gemm(x)")
    command = [
        "run",
        "torch",
        "s",
        "-w",
        "p",
        "--fit",
        "20kB",
        "--rounds",
        "1",
        "--threads",
        "1",
        *BRIEF,
    ]
    for index, status in ((1, 0), (2, 1)):
        ran = versus(*command, "--shard", f"{index}/2", "--out", f"out{index}")
        assert ran.status == status and f"only shard {index} of 2" in ran.out, ran.err
    assert versus(*command, "--shard", "1/2", "--out", "out1", "--resume").status == 0
    batch = json.loads(versus("collate", "out1", "out2", "--format", "json").out)["batch"]
    assert batch["contenders"][1] == {
        "contender": "s", "problems": 2, "right": 1, "right_and_faster": 1, "unclear": 0,
    }  # fmt: skip
    ours, theirs = (cell.first_row for cell in load("out1").cells()["1_slow[fit=20kB]"])
    assert ours["problem"] == theirs["problem"] and len(ours["problem"]["digest"]) == 12
    assert (ours["problem"]["settings"], ours["problem"]["fit_bytes"]) == (
        {"batch_size": 64},
        20_000,
    )
    assert theirs["weights"] == "by seed"


@pytest.mark.full
def test_one_solution_does_not_reach_the_next():
    patch = textwrap.dedent("""
        import torch, torch.nn as nn
        assert not hasattr(torch, "was_here")
        torch.was_here = True
    """)
    for name in ("a", "b"):
        write_problem(f"p/{name}.py"), write_solution(f"s/{name}.py", top=patch)
    assert "2 right." in versus("check", "s", "-w", "p").out


@pytest.mark.full
def test_a_random_problem_is_not_blamed_on_its_solution():
    noisy = "x + torch.rand_like(x)"
    write_problem("p.py", "", noisy), write_solution("s.py", "", noisy)
    ((word, note),) = verdicts(versus("check", "s.py", "-w", "p.py")).values()
    assert word == "ERROR" and "the reference is at fault" in note
