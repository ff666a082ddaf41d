"""--fit on made-up problems: which axes it shrinks, and how a verdict names them."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pytest

from lanekit.model.problems import Problem
from lanekit.workloads.kernelbench.sizing import sized
from support.problems import write_problem, write_solution
from support.programs import BRIEF, versus

CPU = Namespace(info=Namespace(type="cpu"), free_bytes=lambda: None)
SQUARE = "rows = features = 4096\nshape = rows, features"
ROWS, FEATURES, BOTH = {"rows": 64}, {"features": 64}, {"rows": 512, "features": 512}


def fit(forward, sizes=SQUARE, init="", limit=2_200_000, **parts):
    path = write_problem("p.py", init, forward, sizes, **parts)
    return sized(Problem("p", str(Path(path).resolve()), fit_bytes=limit), CPU)


@pytest.mark.parametrize(
    ("forward", "settings"),
    [
        ("x.softmax(1)", ROWS),
        ("x.softmax(0)", FEATURES),
        ("x.softmax(0).flatten()", FEATURES),
        ("x.cumsum(1)", ROWS),
        ("x.flip(0).cumsum(0).flip(0) - x", FEATURES),
        ("x.cumprod(1)", ROWS),
        ("x.sort(0).values", {"features": 32}),
        ("x.div_(x.norm(dim=1, keepdim=True))", ROWS),
        ("x * (x.sum(0) > 0)", FEATURES),
        ("nn.functional.group_norm(x, 4)", ROWS),
        ("x.softmax(1) * torch.arange(len(x))[:, None]", ROWS),
        ("x + 1, x.amax(0)", FEATURES),
        ("x.logsumexp(1).mean()", {"rows": 128}),
        ("x.argmin(0)", {"features": 128}),
        ("x.relu()", BOTH),
        ("x.square().mean()", BOTH),
        ("x / x.norm()", BOTH),
    ],
)
def test_the_axis_that_is_summed_over_keeps_its_length(forward, settings):
    assert fit(forward).settings == settings


def test_a_matmul_keeps_its_inner_size_and_a_weight_counts_as_an_operand():
    init, sizes = "self.gemm = nn.Linear(features, out)", f"out = 4096\n{SQUARE}"
    assert fit("self.gemm(x)", sizes, init).settings == {"rows": 64, "out": 64}


def test_a_name_that_also_sets_a_summed_axis_is_shrunk_last():
    sizes = "rows, features = 256, 256\nshape = rows, features, features"
    assert fit("x.softmax(2)", sizes).settings == {"rows": 4}


def test_a_model_that_refuses_other_values_is_still_understood():
    forward = "assert x.is_meta or 0 <= x.min() <= x.max() <= 1\nx.softmax(1)"
    assert fit(forward).settings == ROWS


def test_an_independent_axis_keeps_four_slices_and_takes_back_spare_room():
    assert fit("x.softmax(1)", limit=70_000).settings == {"rows": 4, "features": 2048}
    init = "self.gemm = nn.Linear(features, features)"
    assert fit("self.gemm(x)", init=init).settings == {"rows": 256, "features": 512}


def test_earlier_sizes_are_kept_with_their_digest():
    first = fit("x.softmax(1)", "features = 1\nshape = (4096, 4096)")
    stored = json.loads(json.dumps(first.settings))
    assert sized(replace(first.problem, fitted=stored), CPU).spec(CPU) == first.spec(CPU)
    older = sized(replace(first.problem, fitted={"shape": [512, 512]}), CPU)
    assert older.settings == {"shape": (512, 512)}
    assert older.spec(CPU).digest != first.spec(CPU).digest


@pytest.mark.full
def test_a_softmax_of_one_block_is_refused_and_verdicts_name_their_sizes():
    problem = write_problem("p.py", "", "x.softmax(1)", SQUARE)
    blocks = "torch.cat([part.softmax(1) for part in x.split(2048, 1)], 1)"
    checked = versus("check", write_solution("s.py", "", blocks), "-w", problem, "--fit", "300kB")
    assert checked.status == 1 and "At rows=8, with inputs of 8x4096." in checked.out
    ran = versus("run", "torch", "-w", problem, "--fit", "300kB", "--rounds", "1", *BRIEF)
    assert "p[fit=300kB] ran at rows=8, with inputs of 8x4096." in ran.out
