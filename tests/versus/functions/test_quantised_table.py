"""The table of quantised kernels. `make bench` runs it with more seeds and sizes."""

import sys

import pytest

from support.checking import passes, refusal
from support.programs import ROOT, need_module, run
from support.quantised import table

pytestmark = [pytest.mark.usefixtures("seeded"), pytest.mark.filterwarnings("ignore")]
QUICK = ("W8A8 fp8 by rows, f32", "W4A16, bf16", "int8 by tokens, bf16", "to MXFP4, f32")


def marked(case):
    is_quick = case.name.partition(":")[0] in QUICK and "Hopper" not in case.name
    return pytest.param(case, id=case.name, marks=() if is_quick else pytest.mark.full)


@pytest.mark.parametrize("case", [marked(x) for x in table.CASES if "Triton" not in x.name])
def test_the_verdict(case):
    if "jax" in case.name:
        need_module("jax")
    arguments = case.kernel, case.scheme.reference, table.example(case, 0)[1]
    if case.is_right:
        assert passes(*arguments, math=case.math)
    else:
        assert "the kernel raised" not in refusal(*arguments)


@pytest.mark.full
def test_kernels_in_tritons_interpreter_pass():
    need_module("triton")
    ran = run(sys.executable, ROOT / "benchmarks/quantised.py", "--only", "Triton", "--seeds", 1)
    assert "of 5 right kernels, 5 passed" in ran.out, ran.out
