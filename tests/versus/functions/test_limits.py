"""Special values, other layouts and other objects: which are limits, and which are faults."""

import pytest
import torch
from torch import randn

from support.checking import refusal
from versus import check

pytestmark = pytest.mark.usefixtures("seeded")


def by_pointer(x):
    return x.as_strided(x.shape, (x.shape[1], 1))


def through_scratch(a, b):
    """It borrows a's memory, and puts it back."""
    before = a.clone()
    a.neg_()
    result = b - a
    a.copy_(before)
    return result


LIMITS = {
    "finite-only": lambda a, b: a.nan_to_num() + b,
    "no-subnormals": lambda a, b: a * (a.abs() >= 2.0**-126) + b * (b.abs() >= 2.0**-126) if a.isfinite().all() and b.isfinite().all() else a + b,
    "no-strides": lambda a, b: by_pointer(a) + b,
    "no-aliasing": through_scratch,
}  # fmt: skip


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_is_listed_and_is_no_failure(limit):
    with pytest.warns(UserWarning, match=limit):
        checked = check(LIMITS[limit], torch.add, (randn(9, 40), randn(9, 40)), seed=0)
    assert [flag["name"] for flag in checked.flags] == [limit] and limit in str(checked)


def test_a_limit_is_an_error_if_the_example_has_such_an_input():
    a, b = randn(2, 40, 40)
    assert "given inputs" in refusal(LIMITS["no-strides"], torch.add, (a.T, b))
    a[3, 3] = torch.nan
    assert "given inputs" in refusal(LIMITS["finite-only"], torch.add, (a, b))


def test_a_kernel_that_keeps_its_first_arguments_is_wrong():
    first = []

    def replayed(x):
        first.append(x)
        return first[0].sin()

    assert "new object" in refusal(replayed, torch.sin, (randn(9, 40),))


@pytest.mark.parametrize("flaw", ["transposed", "broadcast"])
def test_a_backward_pass_must_follow_its_upstream_gradients_strides(flaw):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, dy):
            is_broadcast = 0 in dy.stride()
            return 2 * (by_pointer(dy) if is_broadcast == (flaw == "broadcast") else dy)

    assert flaw in refusal(Double.apply, lambda x: 2 * x, (randn(9, 40),), backward=True)
