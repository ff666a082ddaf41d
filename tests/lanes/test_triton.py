"""Triton's kernels in its interpreter, where they are verified and never timed."""

import sys
from pathlib import Path

import pytest

from support.programs import ROOT, lane, need_module, run, versus

pytestmark = pytest.mark.full
EXAMPLE = ROOT / "examples/triton_lane.py"
INTERPRET = {"TRITON_INTERPRET": "1"}
RAGGED = ["-w", "softmax_f32_5x100,softmax_f16_5x100,matmul_f32_70x45x33,matmul_f16_70x45x33"]


@pytest.fixture(autouse=True)
def _triton():
    need_module("triton")


def test_the_example_is_right_and_gets_no_time():
    checked = versus("check", f"TRITON_INTERPRET=1 {EXAMPLE}", *RAGGED)
    assert (checked.status, checked.out.splitlines()[-1]) == (0, "4 right."), checked.out
    ran = lane(EXAMPLE, "softmax_f32_5x100", env=INTERPRET)
    (row,) = ran.rows[1:]
    assert (ran.status, row["status"], "median_ns" in row) == (0, "unsupported", False)
    assert "right" in row["note"] and "interpreter" in row["note"]


@pytest.mark.parametrize(
    ("masked", "unmasked", "cause"),
    [
        (', mask=column < n, other=-float("inf"))', ")", "elements are wrong"),
        (", mask=column < n)", ")", "wrote outside 'out'"),
    ],
)
def test_a_missing_mask_is_wrong(masked, unmasked, cause):
    assert masked in EXAMPLE.read_text()
    Path("mine.py").write_text(EXAMPLE.read_text().replace(masked, unmasked))
    ran = versus("check", "mine.py", "-w", "softmax_f32_5x100", env=INTERPRET)
    assert ran.status == 1 and "WRONG" in ran.out and cause in " ".join(ran.out.split())


def test_without_a_gpu_or_the_interpreter_the_example_names_the_remedy():
    ran = lane(EXAMPLE, "softmax_f32_5x100", "--device", "cpu")
    assert "TRITON_INTERPRET=1" in ran.rows[1]["note"]


def test_compare_times_only_the_functions_that_are_not_interpreted():
    script = f"""
import runpy, torch, versus
row = runpy.run_path({str(EXAMPLE)!r})["softmax_of_a_row"]
def mine(x):
    row[(4,)](x, out := torch.empty_like(x), 100, BLOCK=128)
    return out
result = versus.compare({{"mine": mine, "torch": lambda x: x.softmax(1)}}, (torch.randn(4, 100),), reference=lambda x: x.softmax(1), time_limit=0.01)
print(result["mine"].status, result["mine"].median_ns, result["torch"].status)
"""
    ran = run(sys.executable, "-c", script, env=INTERPRET)
    assert ran.out.split() == ["unsupported", "None", "ok"], ran.err


def test_the_tests_for_a_gpu_pass_in_the_interpreter():
    ran = run(
        sys.executable, "-m", "pytest", "-q", ROOT / "tests/gpu/test_triton.py", env=INTERPRET
    )
    assert "3 passed" in ran.out, ran.out
