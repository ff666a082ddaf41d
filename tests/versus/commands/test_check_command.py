"""`versus check`, and a user's kind on every way from a lane to a report."""

import fcntl
import os
import sys
from pathlib import Path

import pytest

from collate import load
from support.programs import BRIEF, ROOT, VIA, lane, run, versus, write_lane

W = "silu_mul_f32_16x64"
KIND = """
import numpy as np
from lanekit import kind

@kind(size="TxD", inputs={"gate": "T,D", "up": "T,D"})
def silu_mul(gate, up):
    return gate / (1 + np.exp(-gate)) * up
"""
RIGHT = 'import ops\nlane.kernel("silu_mul")(ops.silu_mul)'
UNMASKED = """
import ops

@lane.kernel("silu_mul", out=True)
def whole_blocks(gate, up, out):
    n = gate.shape[1] // 16 * 16
    out[:, :n] = ops.silu_mul(gate[:, :n], up[:, :n])
"""


@pytest.fixture(autouse=True)
def _shared_kind(_own_folder_and_lock):
    Path("ops.py").write_text(KIND)


def test_check_times_nothing_stores_nothing_and_takes_no_lock():
    with open(os.environ["VERSUS_LOCK"], "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ran = versus("check", ROOT / "examples/own_kind.py", "-w", W, "-w", "scan_f32_9")
    assert (ran.status, ran.err) == (0, "") and ran.out.endswith("1 right, 1 skipped.\n")
    assert "µs" not in ran.out and not Path("results").exists()


@pytest.mark.full
def test_edges_find_a_missing_mask():
    script = write_lane(UNMASKED)
    assert versus("check", script, "-w", W).status == 0
    ran = versus("check", script, "-w", W, "--edges")
    wrong = [line.split()[-1] for line in ran.out.splitlines() if line.startswith("WRONG")]
    assert ran.status == 1 and {"silu_mul_f32_16x63", "silu_mul_f32_16x65"} <= set(wrong)


def test_repeat_finds_a_kernel_that_is_seldom_wrong():
    body = (
        'calls = iter(range(9999))\nlane.kernel("reduce")(lambda x: x.sum() + (next(calls) == 999))'
    )
    arguments = ("check", write_lane(body), "-w", "reduce_f32_99")
    assert versus(*arguments).status == 0
    ran = versus(*arguments, "--repeat", "1000")
    assert ran.status == 1 and "on repeating the call" in ran.out


def test_a_kernel_that_replays_its_answer_once_it_is_warm_is_wrong():
    body = """
    answers = []

    @lane.kernel("reduce")
    def replays(x):
        answers.append(x.sum() if len(answers) < 50 else answers[-1])
        return answers[-1]
    """
    ran = versus("check", write_lane(body), "-w", "reduce_f32_99")
    assert ran.status == 1 and "right calls, on " in ran.out


def test_a_crash_is_reported_and_the_rest_is_checked():
    body = 'lane.kernel("scan")(lambda x: os.abort())\n' + RIGHT
    ran = versus("check", write_lane(body), "-w", "scan_f32_9", "-w", W)
    assert ran.status == 1 and ran.out.endswith("1 right, 1 error.\n")


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_workload_that_no_contender_knows_is_wrong_usage(command):
    ran = versus(command, write_lane(RIGHT), "-w", "silu_f32_9x9")
    assert ran.status == 2 and "silu_mul_f32_TxD" in ran.err


def test_checking_nothing_is_no_success():
    assert versus("check", write_lane(RIGHT), "-w", "scan_f32_9").status == 3


@pytest.mark.full
def test_a_kind_travels_to_a_box_and_its_rows_need_no_definition():
    first, second = write_lane(RIGHT), write_lane(UNMASKED, "other.py", 'lane = Lane("other")')
    ran = versus("run", first, second, "-w", W, *BRIEF, "--rounds", "2", "--via", VIA, "--out", "o")
    Path("ops.py").unlink()
    (line,) = load("o").report().lines
    assert ran.status == 0 and line.comparisons[1].ratio > 0
    assert {row["error_bound"] for cell in line.cells for row in cell.rows} == {"automatic"}


@pytest.mark.full
def test_a_kind_travels_in_a_bundle():
    bundle = versus("bundle", write_lane(RIGHT)).out.encode()
    Path("ops.py").unlink()
    assert run(sys.executable, "-", W, *BRIEF, stdin=bundle).statuses == {W: "ok"}


@pytest.mark.full
def test_two_definitions_are_never_compared():
    first, second = write_lane(RIGHT), write_lane(RIGHT, "b/b.py", 'lane = Lane("b")')
    Path("b/ops.py").write_text(KIND.replace("* up", "+ up"))
    options = ["-w", W, *BRIEF, "--rounds", "2", "--out", "o", "--fail-if-slower", "9999"]
    ran = versus("run", first, second, *options, "--gate", "strict")
    assert ran.status == 1 and "more than one definition" in ran.err
    (line,) = load("o").report().lines
    assert [cell.status for cell in line.cells] == ["ok", "ok"]
    assert (line.comparisons[1].ratio, line.no_winner) == (None, "definitions differ")


def test_a_faulty_reference_is_not_the_kernels_failure():
    Path("ops.py").write_text(KIND.replace("* up", "* upp"))
    row = lane(write_lane(UNMASKED), W).rows[1]
    assert (row["status"], row["at_fault"]) == ("error", "reference")
    assert "NameError" in row["note"] and "ops.py:7" in row["note"]


@pytest.mark.full
def test_tinygrad_takes_integers_several_outputs_and_updates():
    body = """
        ids = Input("N", "i32", values=lambda rng, N: rng.permutation(N))
        kind(size="N", inputs={"x": "N", "ids": ids}, name="pick")(lambda x, ids: (x[ids], x > 0))
        lane.kernel("pick")(lambda x, ids: (x[ids], x > 0))

        @kind(size="N", inputs={"p": "N", "g": "N"}, inplace=["p"])
        def step(p, g):
            p -= 0.1 * g
        lane.kernel("step")(lambda p, g: p.assign(p - 0.1 * g))
    """
    script = write_lane(body, head='lane = Lane("mine", "tinygrad")')
    ran = lane(script, "pick_f32_99", "step_f32_99", "--device", "cpu")
    assert ran.statuses == {"pick_f32_99": "ok", "step_f32_99": "ok"}, ran.err


ONLINE = """
import numpy as np
from lanekit import kind

@kind(size="TxD", inputs={"x": "T,D"})
def lse(x):
    return np.logaddexp.reduce(x, 1)

@lane.kernel("lse")
def in_two_halves(x):
    halves = [(half.max(1), half) for half in np.array_split(x, 2, 1)]
    return np.logaddexp(*(top + np.log(np.exp(half.T - top).sum(0)) for top, half in halves))
"""


def test_a_kernel_that_cannot_take_masks_is_right_and_flagged():
    ran = versus("check", write_lane(ONLINE), "-w", "lse_f32_6x64")
    assert ran.status == 0 and ran.out.startswith("right")
    assert "no-masks: on the probe with -inf masks in x" in ran.out
