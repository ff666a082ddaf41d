"""Where right and wrong kernels lie close together, the search still tells them apart."""

import pytest
import torch
import torch.nn.functional as F
from torch import arange, rand, randn, tensor

from support.checking import passes, refusal
from support.mutants import as_tf32
from support.operations import attend, inverse_norm
from versus import check

pytestmark = [
    pytest.mark.usefixtures("seeded"),
    pytest.mark.filterwarnings("ignore:finite-only", "ignore:no-subnormals"),
]


def same(x):
    return x


def softmax(x, rounding=same):
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / rounding(weights).sum(-1, keepdim=True)


def cosine(a, b, rounding=same):
    return (a * b).sum(-1) * inverse_norm(a) / rounding(b * b).sum(-1).clamp_min(1e-16).sqrt()


def surprise(p, rounding=same):
    return -(rounding(p).log() + (1 - rounding(p)).log()).mean(-1)


def nearest(x, codes, rounding=same):
    return ((codes * codes).sum(-1) - 2 * rounding(x) @ rounding(codes).T).argmin(-1)


ROUNDED = {
    softmax: lambda: [rand(2, 20000)],
    cosine: lambda: [randn(16, 2048), randn(16, 2048)],
    surprise: lambda: [0.05 + 0.9 * rand(4, 4096)],
    nearest: lambda: [randn(256, 32), randn(16, 32)],
}


@pytest.mark.parametrize("function", ROUNDED, ids=lambda function: function.__name__)
def test_rounding_to_tf32_shows_where_ordinary_values_hide_it(function):
    args = ROUNDED[function]()
    assert passes(lambda *own: function(*(x.double() for x in own)).to(function(*own).dtype), function, args)  # fmt: skip
    assert "probe" in refusal(lambda *own: function(*own, as_tf32), function, args)


def test_a_router_needs_its_shift():
    def choices(x, w):
        return (x @ w.T).softmax(-1).topk(2).indices

    def unshifted(x, w):
        weights = (x @ w.T).exp()
        return (weights / weights.sum(-1, keepdim=True)).topk(2).indices

    args = randn(64, 32), randn(8, 32) / 6
    assert passes(lambda x, w: (x @ w.T).topk(2).indices, choices, args)
    assert "large values" in refusal(unshifted, choices, args)


def test_a_symmetric_argument_gets_signs():
    x = rand(16, 16)
    assert "symmetric" in refusal(lambda a: a.relu() @ a, lambda a: a @ a, (x + x.T,))


def key_mask(lengths):
    return (arange(16) < lengths[:, None])[:, None]


def masked_attention(q, k, v, mask):
    return (q @ k.mT / 4).masked_fill(~mask, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize("by_lengths", [False, True])
def test_padding_that_the_reference_reads_and_discards_holds_numbers(by_lengths):
    to_mask, lengths = key_mask if by_lengths else same, tensor([13, 11])

    def masking(function):
        return lambda q, k, v, padding: function(q, k, v, to_mask(padding))

    args = *randn(3, 2, 16, 16).unbind(), lengths if by_lengths else key_mask(lengths)
    assert passes(masking(F.scaled_dot_product_attention), masking(masked_attention), args)


def test_a_mask_may_be_a_factor():
    args = randn(2, 16), key_mask(tensor([13, 11]))[:, 0]
    assert passes(lambda x, on: (x * on).sum(1), lambda x, on: x.where(on, 0).sum(1), args)


def test_a_kernel_may_keep_subnormals_that_the_reference_loses():
    assert not check(torch.expm1, lambda x: x.exp() - 1, (randn(9, 40),), seed=0).flags


def test_a_cancelled_bias_leaves_its_rounding():
    def centred(x, w, bias):
        y = x @ w + bias
        return y - y.mean(0)

    def by_halves(x, w, bias):
        y = x @ w + bias / 3 + 2 * bias / 3
        return y - y.mean(0)

    assert passes(by_halves, centred, (randn(64, 16), randn(16, 64), randn(64)))


@pytest.mark.full
def test_attention_may_round_its_logits_to_bfloat16():
    args = randn(3, 2, 256, 64).bfloat16().unbind()
    assert passes(attend, F.scaled_dot_product_attention, args, backward=True)
