"""Arguments that have no elements."""

import numpy as np
import pytest
import torch
from torch import empty

from support.checking import refusal
from versus import check, compare

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("shape", [(0,), (0, 9), (9, 0)])
def test_an_empty_result_has_a_shape_and_a_dtype(shape, backward):
    arguments = torch.sin, (empty(shape),)
    assert check(lambda x: x + 0, *arguments, backward=backward).calls
    assert refusal(lambda x: x[None], *arguments, backward=backward)
    assert "dtype" in refusal(lambda x: x.half(), *arguments, backward=backward)


def test_an_empty_argument_has_a_gradient():
    note = refusal(torch.Tensor.detach, torch.sin, (empty(0, 9),), backward=True)
    assert "the gradient of args[0]" in note


@pytest.mark.parametrize("backward", [False, True])
def test_the_arguments_beside_an_empty_one_are_probed(backward):
    def reference(past, new):
        return torch.cat([past, new.abs()])

    args = empty(0, 9), torch.rand(4, 9)
    assert check(lambda past, new: reference(past, -new), reference, args, backward=backward).probes
    assert "probe" in refusal(lambda *both: torch.cat(both), reference, args, backward=backward)


def test_empty_integers_in_numpy():
    args = np.arange(45.0).reshape(5, 9), np.empty(0, np.int32)
    assert check(lambda x, index: x.take(index, 0), lambda x, index: x[index], args).calls
    assert "shape" in refusal(lambda x, index: x.take(index, 1), lambda x, index: x[index], args)


@pytest.mark.parametrize("backward", [False, True])
def test_compare_takes_them(backward):
    contenders = {"sin": torch.sin, "cos": torch.cos, "flat": torch.flatten}
    result = compare(contenders, (empty(0, 9),), backward=backward, time_limit=0.01)
    assert [entry.status for entry in result.values()] == ["ok", "ok", "failed"]


@pytest.mark.parametrize("reduce", [torch.sum, torch.mean])
def test_a_result_may_be_made_from_nothing(reduce):
    arguments = (lambda x: reduce(x, 0)), (empty(0, 9),)
    assert check(lambda x: reduce(x.T, 1), *arguments).held == {"x": "it is empty"}
    assert refusal(lambda x: x.new_ones(9), *arguments)


def test_a_product_over_an_empty_axis_is_its_bias():
    args = torch.randn(9), empty(4, 0), empty(0, 9)
    assert check(torch.addmm, lambda bias, a, b: a @ b + bias, args).probes
    assert refusal(lambda bias, a, b: a @ b + bias.abs(), torch.addmm, args)
