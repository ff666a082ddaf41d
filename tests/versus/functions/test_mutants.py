"""The automatic oracle on tables of right and wrong kernels. benchmarks/oracle.py has more seeds."""

import pytest
import torch

from lanekit.kinds.inputs import timed_case
from support.checking import spare_repeats
from support.mutants import mutants, right_pairs
from support.operations import OPERATIONS, arguments
from support.right_kernels import PLAIN, RIGHT
from support.rows import BUILT_IN
from support.sizes import ODD
from support.wrong_kernels import WRONG
from versus import WrongResult, check


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def is_accepted(kernel, reference, args, **keywords):
    try:
        check(kernel, reference, args, seed=0, **keywords)
    except WrongResult:
        return False
    return True


@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.full)], ids=str
)
@pytest.mark.parametrize("name", OPERATIONS)
def test_right_kernels_pass(name, dtype, full, monkeypatch):
    spare_repeats(monkeypatch)
    operation = OPERATIONS[name]
    args, pairs = arguments(operation, dtype, 0, full), right_pairs(operation)
    for way in ("other", "steps", "fused and sequential"):
        assert check(*pairs[way], args, seed=0, **operation.keywords).probes


@pytest.mark.full
@pytest.mark.parametrize(
    ("dtype", "most"), [(torch.float32, 0.01), (torch.bfloat16, 0.02)], ids=str
)
def test_few_mutants_are_accepted(dtype, most):
    accepted = {}
    for name, operation in OPERATIONS.items():
        args = arguments(operation, dtype, 0)
        for fault, kernel in mutants(operation, args).items():
            accepted[name, fault] = is_accepted(kernel, operation.steps, args, **operation.keywords)
    missed = [key for key, value in accepted.items() if value]
    assert len(accepted) > 300 and len(missed) <= most * len(accepted), missed


@pytest.mark.full
def test_the_built_in_kinds_are_judged_from_a_plain_reference_too():
    accepted = {}
    for kind, plain in PLAIN.items():
        args = timed_case(BUILT_IN.resolve(f"{kind}_f32_{ODD[kind]}")).inputs
        for name, kernel in RIGHT[kind].items():
            # Its derived bound is absolute. An automatic one refuses 2 sigmoid(2x) - 1 near zero.
            is_right = (kind, name) != ("ewchain", "sigmoid")
            assert is_accepted(kernel, plain, args) == is_right, (kind, name)
        for fault, make in WRONG[kind].items():
            accepted[kind, fault] = is_accepted(make(), plain, args)
    missed = [key for key, value in accepted.items() if value]
    assert len(missed) <= 0.01 * len(accepted), missed
