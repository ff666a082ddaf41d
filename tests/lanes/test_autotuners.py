"""In Triton's interpreter, each configuration that a GPU may choose is checked."""

import sys
from pathlib import Path

import pytest

from support.programs import ROOT, need_module, run, versus

pytestmark = pytest.mark.full
CASES = Path(__file__).with_name("autotuner_cases.py")
INTERPRET = {"TRITON_INTERPRET": "1"}
THIRD = "with config 3 of scaled (BLOCK=16, num_warps=4, num_stages=3), "


@pytest.fixture(autouse=True)
def _triton():
    need_module("triton")


def test_functions():
    ran = run(sys.executable, "-m", "pytest", "-q", CASES, env=INTERPRET)
    assert ran.status == 0, ran.out


def test_tuning_is_taken_over_just_where_triton_interprets():
    code = """
import os
from lanekit.devices.triton import Autotuners, _is_interpreting
from lanekit.model.undo import Undo
def each(ask):
    values = ["", "0", "2", "false", "off", "no", "1", "true", "ON", "Yes", "y"]
    return [os.environ.update(TRITON_INTERPRET=value) or ask() for value in values]
def is_taken_over():
    with Undo() as undo:
        Autotuners().take_over(undo)
        return bool(undo)
before_its_import = each(_is_interpreting)
import triton
print(before_its_import == each(is_taken_over) == each(lambda: triton.knobs.runtime.interpret))
"""
    assert run(sys.executable, "-c", code).out == "True\n"


def test_a_lane_that_is_wrong_in_its_third_config():
    source = (ROOT / "examples/triton_lane.py").read_text()
    Path("mine.py").write_text(source.replace("column, total,", "column, total + (BN == 128),"))
    ran = versus("check", "mine.py", "-w", "matmul_f32_9x7x5", env=INTERPRET)
    assert "WRONG" in ran.out and "with config 3 of tile_of_product (BM=128, BN=128," in ran.out


def test_a_kernelbench_solution_that_is_wrong_in_its_third_config():
    model = "import torch\nclass {}(torch.nn.Module):\n    def forward(self, x): return {}\n"
    inputs = "def get_inputs(): return [torch.randn(20)]\ndef get_init_inputs(): return []\n"
    Path("1_Twice.py").write_text(model.format("Model", "2 * x") + inputs)
    kernels = (ROOT / "tests/support/autotuned.py").read_text()
    Path("mine.py").write_text(kernels + model.format("ModelNew", "doubler(16)(x)"))
    ran = versus("check", "mine.py", "-w", "1_Twice.py", env=INTERPRET)
    assert "WRONG" in ran.out and THIRD in " ".join(ran.out.split())
