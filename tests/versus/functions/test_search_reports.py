"""What a search tells its user: a shrunk failure, its remedies, and what a pass covered."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import arange, nn, randn, tensor

from support.checking import passes, refusal
from support.sums import prefix_sums, segment_sums
from versus import WrongResult, check

pytestmark = pytest.mark.usefixtures("seeded")


def means(x, lengths, least=0):
    return prefix_sums(x, lengths) / lengths.clamp_min(least)[:, None]


def test_a_failure_is_shrunk_and_carries_its_arguments():
    def reference(x, lengths):
        return means(x, lengths, 1)

    args = (randn(3, 20, 8), tensor([20, 7, 12]))
    with pytest.raises(WrongResult, match=r"lengths holds a 0.*`fixed`, or `assert`") as raised:
        check(means, reference, args, seed=0)
    x, lengths = raised.value.arguments
    assert torch.equal(x, args[0]) and (lengths != args[1]).sum() == 1
    assert means(x, lengths).isnan().any()


def test_so_is_one_on_which_the_kernel_raises():
    def kernel(x, offsets):
        assert offsets.diff().min() > 0
        return segment_sums(x, offsets)

    with pytest.raises(
        WrongResult, match=r"AssertionError.*offsets has an empty segment"
    ) as raised:
        check(kernel, segment_sums, (randn(64, 8), arange(0, 65, 16)), seed=0)
    assert raised.value.arguments[1].diff().min() == 0


def test_either_remedy_states_a_precondition():
    def asserting(x, lengths):
        assert lengths.min() > 0
        return means(x, lengths, 1)

    args = (randn(3, 20, 8), tensor([20, 7, 12]))
    assert passes(means, asserting, args)
    assert passes(means, partial(means, least=1), args, fixed=[1])
    assert refusal(lambda x, _: means(x, args[1]), asserting, args)


def test_a_failure_carries_the_weights_that_it_needs():
    norm = nn.LayerNorm(40)
    with pytest.raises(WrongResult) as raised:
        check(lambda x: F.layer_norm(x, [40], norm.weight), norm, (randn(9, 40),), seed=0)
    assert raised.value.weights["bias"].any() and not norm.bias.any()


def test_a_pass_prints_what_was_varied_and_what_was_held():
    def reference(x, lengths, table, unused, scale):
        return prefix_sums(x, lengths) * table * scale

    args = (randn(3, 20, 8), tensor([20, 7, 12]), randn(8), randn(5), 0.5)
    checked = check(reference, reference, args, fixed=[2], seed=0)
    assert list(checked.varied) == ["x", "lengths"] and list(checked.held) == [
        "table",
        "unused",
        "scale",
    ]
    text = str(checked)
    assert "table: it is listed in `fixed`" in text and "None with NaN and infinities," in text
    assert max(map(len, text.splitlines())) <= 80
