"""From one ordinary example, the search finds faults that need other values."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import arange, nn, rand, randn, tensor

from support.checking import passes, refusal
from support.operations import causal
from versus import check

pytestmark = pytest.mark.usefixtures("seeded")


def rounded(function):
    return lambda *args: function(*(x.double() for x in args)).float()


def row_norm(x, eps=1e-12):
    return x / x.norm(dim=1, keepdim=True).clamp_min(eps)


def min_max(x, eps=1e-8):
    low, high = x.amin(1, True), x.amax(1, True)
    return (x - low) / (high - low).clamp_min(eps)


def through_half(x, w, limit=torch.inf):
    return F.linear(x.clamp(-limit, limit).half().float(), w.float()).to(x.dtype)


def phases(x, positions, rates):
    return (x.float() * (positions[:, None] * rates).cos()).to(x.dtype)


def narrow_linear():
    return randn(8, 32).bfloat16(), randn(16, 32).bfloat16()


# By fault: the reference, a right kernel, a wrong one and the example.
FAULTS = {
    "a clamp before exp": (torch.exp, rounded(torch.exp), lambda x: x.clamp(max=70).exp(), lambda: [rand(9, 40)]),
    "a clamp of a square": (torch.square, lambda x: x * x, lambda x: (x * x).clamp(max=1e30), lambda: [rand(9, 40)]),
    "a floor by way of int32": (torch.floor, rounded(torch.floor), lambda x: x.floor().int().float(), lambda: [randn(9, 40)]),
    "adding 1 near zero": (torch.expm1, rounded(torch.expm1), lambda x: x.exp() - 1, lambda: [rand(9, 40)]),
    "a gain beside poles": (torch.tan, lambda x: x.sin() / x.cos(), lambda x: x.tan() * 1.001, lambda: [9 * randn(20)]),
    "a row of zeros": (row_norm, F.normalize, partial(row_norm, eps=0), lambda: [randn(9, 40)]),
    "a row of equal values": (min_max, rounded(min_max), partial(min_max, eps=0), lambda: [randn(9, 40)]),
    "the sign of zero": (torch.sign, lambda x: (x > 0).float() - (x < 0).float(), lambda x: 2 * (x >= 0).float() - 1, lambda: [randn(9, 40)]),
    "equal arguments": (torch.ge, lambda a, b: ~(a < b), torch.gt, lambda: [randn(9, 40), randn(9, 40)]),
    "never equal": (torch.eq, lambda a, b: ~(a != b), lambda a, b: a != a, lambda: [randn(9, 40), randn(9, 40)]),
    "a negative scalar": (torch.relu, lambda x: x.clamp_min(0), torch.zeros_like, lambda: [tensor(-3.0)]),
    "float16 inside": (F.linear, lambda x, w: (x.float() @ w.float().T).to(x.dtype), through_half, narrow_linear),
    "a saturating cast": (F.linear, lambda x, w: x @ w.T, partial(through_half, limit=6e4), narrow_linear),
    "rounded rates": (phases, lambda x, p, r: phases(x, p.double(), r), lambda x, p, r: phases(x, p, r.bfloat16().float()), lambda: [randn(512, 8).bfloat16(), arange(512), rand(8)]),
    "a mask with one on": (lambda x, m: (x * m).sum(1) / m.sum(1), lambda x, m: x.where(m, 0).sum(1) / m.sum(1), lambda x, m: (x * m).sum(1) / m.sum(1).clamp_min(2), lambda: [randn(4, 64), rand(4, 64) > 0.5]),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_told_from_its_right_twin(fault):
    reference, right, wrong, make = FAULTS[fault]
    args = make()
    assert passes(right, reference, args)
    assert refusal(wrong, reference, args)


@pytest.mark.parametrize("depth", [0, 2])
def test_an_epsilon_matters_at_any_depth(depth):
    def model(eps):
        torch.manual_seed(0)
        norms = [nn.LayerNorm(32, eps if place == depth else 1e-5) for place in range(3)]
        return nn.Sequential(*(part for norm in norms for part in (nn.Linear(32, 32), norm)))

    assert passes(model(1e-5), model(1e-5), (randn(8, 32),))
    assert refusal(model(1e-6), model(1e-5), (randn(8, 32),))


def test_a_weight_changes_its_sign():
    norm, args = nn.BatchNorm1d(8).eval(), (randn(4, 8, 16),)
    reference = nn.Sequential(norm, nn.MaxPool1d(2))
    assert refusal(lambda x: norm(F.max_pool1d(x, 2)), reference, args)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("masked", [-1e9, torch.finfo(torch.float32).min])
def test_a_references_own_mask_is_not_held_against_a_kernel_on_huge_values(masked):
    def attention(x, w, value):
        q, k, v = (x @ w).chunk(3, -1)
        return (q @ k.T / 4).masked_fill(causal(12) < 0, value).softmax(-1) @ v

    args = (randn(12, 16), randn(16, 48) / 4)
    assert passes(partial(attention, value=-torch.inf), partial(attention, value=masked), args)


@pytest.mark.parametrize("seed", range(5))
def test_a_loss_in_float16_passes_against_itself(seed):
    args = tuple(randn(3, 16, 64).half())
    assert passes(lambda *xs: F.triplet_margin_loss(*xs), F.triplet_margin_loss, args, seed=seed)


def test_a_functional_batch_norm_is_no_softmax():
    def kernel(x, mean, var):
        return (x - mean) * (var + 1e-5).rsqrt()

    def trained(x):
        return (x - x.mean(0)) * (x.var(0, correction=0) + 1e-5).rsqrt()

    def flags(*arguments):
        return [flag["name"] for flag in check(*arguments, seed=0).flags]

    args = (randn(16, 8), randn(8), rand(8) + 0.1)
    assert "no-masks" not in flags(kernel, F.batch_norm, args)
    reference = partial(F.batch_norm, running_mean=None, running_var=None, training=True)
    assert "no-masks" not in flags(trained, reference, args[:1])


def test_an_example_outside_the_domain_is_verified_on_other_values():
    assert passes(lambda x: x.log2() * np.log(2), torch.log, (-rand(40),))
    assert refusal(torch.log2, torch.log, (-rand(40),))


def test_a_kernel_may_raise_where_the_reference_does_in_its_own_dtype():
    def reference(x):
        assert x.dtype == torch.float64 or x.abs().max() < 1000
        return x.sin()

    assert passes(lambda x: reference(x), reference, (randn(40),))
