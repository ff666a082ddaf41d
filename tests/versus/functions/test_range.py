"""Finite values at the ends of a format's range, and -inf masks, in users' operations."""

import copy
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from support import online
from support.online import ONLINE
from support.operations import attend, causal, logsumexp, normalised, sdpa, variance
from versus import WrongResult, check, compare

pytestmark = pytest.mark.usefixtures("seeded")

LOWEST = torch.finfo(torch.float32).min


def in_f32(function):
    return lambda *own: function(*(x.float() for x in own)).to(own[0].dtype)


def rmsnorm(x):
    return x * ((x * x).mean(-1, keepdim=True) + 1e-5).rsqrt()


def mean(x):
    return x.sum(-1) / x.shape[-1]


def wide_squares_narrow_sum(x):
    total = x.float().square().sum(-1, keepdim=True).to(x.dtype)
    return x * (total / x.shape[-1] + 1e-5).rsqrt()


def narrow_mean_layernorm(x):
    centred = x.float() - mean(x)[..., None]
    return (centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).to(x.dtype)


def norm(x):
    return (x * x).sum(-1).sqrt()


OVERFLOWING = [rmsnorm, normalised, variance, mean, norm]
OVERFLOWING += [wide_squares_narrow_sum, narrow_mean_layernorm]


@pytest.mark.parametrize("shape", [(4, 1024), (1, 40), (300,)], ids=str)
@pytest.mark.parametrize("function", OVERFLOWING)
def test_squares_and_sums_must_not_overflow_float16(function, shape):
    args = (randn(shape).half(),)
    assert check(in_f32(function), function, args, seed=0).probes
    for reference in (in_f32(function), lambda x: function(x)):
        with pytest.raises(WrongResult):
            check(function, reference, args, seed=0)


@pytest.mark.parametrize("function", OVERFLOWING)
def test_a_function_that_overflows_still_passes_against_itself(function):
    assert check(function, function, (randn(9, 300).half(),), seed=0).dropped


def test_so_does_a_copy_of_a_module_but_not_one_with_another_forward():
    class Norm(nn.Module):
        def forward(self, x):
            return rmsnorm(x)

    reference, args = nn.Sequential(Norm()), (randn(9, 300).half(),)
    twin = copy.deepcopy(reference)
    assert check(twin, reference, args, seed=0).probes
    twin[0].forward = rmsnorm
    with pytest.raises(WrongResult, match="squares overflow float16"):
        check(twin, reference, args, seed=0)


def arguments(make, dtype):
    return tuple(x.to(dtype) if x.is_floating_point() else x for x in make())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ONLINE)
def test_a_running_maximum_must_start_below_very_low_logits(name, dtype):
    kernel, reference, make = ONLINE[name]
    args = arguments(make, dtype)
    assert not check(partial(kernel, start=LOWEST), reference, args, seed=0).flags
    reaches_further = dtype != torch.float16 or "attention" in name
    lowest = -1e9 if dtype == torch.float16 else -1e30
    for start in (-5e4, lowest) if reaches_further else (-1e4, -5e4):
        with pytest.raises(WrongResult, match="very low logits"):
            check(partial(kernel, start=start), reference, args, seed=0)


def test_scores_that_are_kept_in_float16_need_not_be_so_low():
    assert check(attend, sdpa, tuple(randn(3, 2, 40, 24).half()), seed=0).dropped


@pytest.mark.parametrize("masked", [-1e4, -1e9])
def test_low_logits_stay_above_the_references_own_masks(masked):
    def reference(x):
        return x.masked_fill(causal(40) < 0, masked).softmax(-1)

    def kernel(x):
        return (x + causal(40)).softmax(-1)

    assert not check(kernel, reference, (randn(40, 40),), seed=0).flags


def test_a_softmax_by_way_of_logsumexp_passes():
    def kernel(x):
        return (x - logsumexp(x)[:, None]).exp()

    assert not check(kernel, partial(F.softmax, dim=-1), (randn(9, 300),), seed=0).flags


@pytest.mark.parametrize("name", [name for name in ONLINE if "attention" not in name])
def test_a_kernel_that_cannot_take_masks_passes_with_a_warning(name):
    kernel, reference, make = ONLINE[name]
    with pytest.warns(UserWarning, match=r"no-masks: on the probe with -inf masks in args\[0\]"):
        checked = check(partial(kernel, start=-math.inf), reference, make(), seed=0)
    assert [flag["name"] for flag in checked.flags] == ["no-masks"]


def test_attention_takes_its_masks_through_a_bias():
    def kernel(q, k, v, bias, start):
        return online.softmax(q @ k.mT / 4 + bias, start) @ v

    args = (*randn(3, 2, 80, 16), randn(80, 80))
    assert not check(partial(kernel, start=LOWEST), attend, args, seed=0).flags
    with pytest.warns(UserWarning, match=r"masks in args\[3\]"):
        check(partial(kernel, start=-math.inf), attend, args, seed=0)


def test_masks_are_not_tried_where_the_reference_cannot_take_them():
    def smoothed(x, labels):
        return F.cross_entropy(x, labels, label_smoothing=0.1)

    def kernel(x, labels):
        spread = online.log_softmax(x, -math.inf).mean()
        return 0.9 * online.cross_entropy(x, labels, -math.inf) - 0.1 * spread

    assert not check(kernel, smoothed, ONLINE["cross-entropy"][2](), seed=0).flags


def test_compare_keeps_the_time_and_shows_the_flag():
    contenders = {
        "library": partial(F.softmax, dim=-1),
        "online": partial(online.softmax, start=-math.inf),
    }
    result = compare(contenders, (randn(7, 100),), time_limit=0.01, seed=0)
    assert result["online"].median_ns and "no-masks" in result["online"].flags
    assert "no-masks" not in result["library"].flags and "no-masks" in repr(result)
