"""The preconditions of torch's operators, against what its CPU kernels refuse."""

import math

import pytest
import torch
import torch.nn.functional as F

from lanekit.devices.torch.asserts import Checking, OutsideDomain, checks_made
from lanekit.devices.torch.preconditions import PRECONDITIONS
from support.asserting_calls import CALLS


def raised_by(call, value):
    try:
        call(value, "cpu")
    except (IndexError, RuntimeError) as error:
        return error
    return None


@pytest.mark.parametrize("inference", [False, True], ids=["autograd", "inference"])
@pytest.mark.parametrize("name", CALLS)
def test_it_raises_first_and_just_where_the_cpu_does(name, inference):
    call, values = CALLS[name]
    refused = [value for value in values if raised_by(call, value)]
    assert 0 < len(refused) < len(values)
    with torch.inference_mode(inference), Checking():
        errors = [(value, raised_by(call, value)) for value in values]
    assert [value for value, error in errors if error] == refused
    assert all(isinstance(error, OutsideDomain) for _, error in errors if error)


def test_every_name_is_an_operators():
    forms = ((name, f"{name}_") for name in PRECONDITIONS)
    assert [both for both in forms if not any(hasattr(torch.ops.aten, x) for x in both)] == []


@pytest.mark.parametrize("ends", [[8, 4, 16], [-4, 8, 16], [4, 8, 20]])
def test_a_grouped_product_needs_offsets_in_order_which_only_a_gpu_asserts(ends):
    x, w = torch.ones(16, 8), torch.ones(3, 8, 8)
    with Checking(), pytest.raises(OutsideDomain, match="offsets that rise"):
        F.grouped_mm(x, w, offs=torch.tensor(ends, dtype=torch.int32))


def test_it_sees_into_a_custom_operator_and_a_backward_pass():
    @torch.library.custom_op("preconditions::rows", mutates_args=())
    def rows(x: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        return x[at]

    x = torch.ones(3, requires_grad=True)
    x.register_hook(lambda gradient: gradient[torch.tensor([0, 1, 3])])
    with Checking():
        assert rows(torch.arange(3.0), torch.tensor([2])).item() == 2
        with pytest.raises(OutsideDomain):
            rows(torch.ones(3), torch.tensor([3]))
        with pytest.raises(OutsideDomain):
            x.sum().backward()


def test_other_operators_and_tensors_without_values_are_left_alone():
    before = checks_made()
    with Checking():
        assert torch.full((3,), math.nan).exp().isnan().all()
        at = torch.zeros(2, dtype=torch.long, device="meta")
        assert torch.ones(3, device="meta")[at].shape == (2,)
    assert checks_made() == before
