"""Backward passes that reuse memory. They write through `.data`, unseen by autograd."""

import pytest
import torch

from lanekit.model.holding import Holding
from support.binding import Bound
from support.checking import passes, refusal, spare_repeats
from versus import compare

X = torch.randn(4, 9, generator=torch.Generator().manual_seed(0))


def exp_with(backward, saved=lambda x, y: y.clone(), forward=torch.exp):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = forward(x)
            ctx.save_for_backward(saved(x, y))
            return y

        @staticmethod
        def backward(ctx, dy):
            return backward(dy, *ctx.saved_tensors)

    return lambda x: Exp.apply(x)


def into_saved(dy, y):
    return y.data.mul_(dy)


def into_upstream(dy, y):
    return dy.data.mul_(y)


def if_alone(users, write=into_upstream):
    """It writes to its upstream gradient only if `users` counts no more than for a lone one."""
    counts = []

    def backward(dy, y):
        counts.append(users(dy))
        return write(dy, y) if counts[-1] <= counts[0] else dy * y

    kernel, x = exp_with(backward), X.clone().requires_grad_()
    torch.autograd.grad(kernel(x) * 1, x, X)
    return kernel


def references(dy):
    return dy._use_count()


def views(dy):  # which misses a second user of the same tensor
    return torch._C._storage_Use_Count(dy.untyped_storage()._cdata)


def is_right_beside_a_residual(kernel):
    x = X.clone().requires_grad_()
    hidden = x * 1
    (gradient,) = torch.autograd.grad((kernel(hidden) + hidden) * 1, x, X)
    return torch.allclose(gradient, X * (X.exp() + 1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: exp_with(into_saved),
        lambda: exp_with(lambda dy, y: y.mul_(dy)),
        lambda: exp_with(into_saved, saved=lambda x, y: y),
        lambda: lambda x: exp_with(into_upstream)(x) * 1,
        lambda: if_alone(references),
    ],
    ids=["saved", "saved, seen by autograd", "saved output", "inner gradient", "sole user"],
)
def test_a_safe_one_passes(monkeypatch, make):
    spare_repeats(monkeypatch)
    kernel = make()
    assert is_right_beside_a_residual(kernel)
    assert passes(kernel, torch.exp, (X,), backward=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: exp_with(into_upstream),
        lambda: exp_with(lambda dy, y: dy.mul_(y)),
        lambda: if_alone(views),
    ],
    ids=["unseen", "seen by autograd", "mistaken for the sole user"],
)
@pytest.mark.parametrize("inplace", [(), (0,)])
def test_one_that_spoils_a_shared_upstream_gradient_is_refused(make, inplace):
    kernel = make()
    assert not is_right_beside_a_residual(kernel)
    note = refusal(kernel, torch.exp, (X,), backward=True, inplace=inplace)
    assert "overwrites the upstream gradient of out" in note
    assert "clone the upstream gradient" in note
    assert "inplace" not in note


def test_so_is_one_that_spoils_it_only_on_a_probe():
    kernel = exp_with(lambda dy, y: dy * y if torch.equal(y, X.exp()) else into_upstream(dy, y))
    assert "clone the upstream gradient" in refusal(kernel, torch.exp, (X,), backward=True)


def test_a_new_upstream_gradient_is_the_kernels_alone():
    kernel = if_alone(references, write=lambda dy, y: dy.zero_())
    bound = Bound(kernel, torch.exp, (X,), backward=True)
    assert not bound.outputs({1: Holding.NEW})[1].any()
    assert bound.outputs()[1].all()


def test_a_saved_argument_is_the_callers_unless_inplace_lists_it(monkeypatch):
    spare_repeats(monkeypatch)
    kernel = exp_with(lambda dy, x: x.data.exp_().mul_(dy), saved=lambda x, y: x)
    assert "list its position in `inplace`" in refusal(kernel, torch.exp, (X,), backward=True)
    assert passes(kernel, torch.exp, (X,), backward=True, inplace=[0])


def test_a_saved_weight_is_never_the_kernels():
    layer = torch.nn.Linear(9, 9, bias=False)

    def kernel(x):
        y = x @ layer.weight.clone().T
        y.register_hook(lambda dy: dy + layer.weight.data.zero_().sum())
        return y

    note = refusal(kernel, layer, (X,), backward=True)
    assert "changed the weight weight; write to another tensor" in note


def test_an_output_that_only_the_backward_pass_puts_right_is_refused():
    kernel = exp_with(lambda dy, y: y.data.exp_() * dy, lambda x, y: y, forward=torch.clone)
    assert "out" in refusal(kernel, torch.exp, (X,), backward=True)


@pytest.mark.parametrize("write", [into_saved, lambda dy, y: y.mul_(dy)], ids=["unseen", "seen"])
def test_every_rival_is_timed_after_a_forward_pass_of_its_own(time, write):
    def counting(ms, backward):
        def counted(dy, y):
            seen[ms].append(y)
            return backward(dy, y)

        return exp_with(time.costing(ms, counted), forward=time.costing(1, torch.exp))

    seen = {20: [], 10: [], 5: []}
    contenders = {
        "plain": counting(20, torch.mul),
        "frugal": counting(10, write),
        "unsafe": counting(5, into_upstream),
    }
    result = compare(contenders, (X,), reference=torch.exp, backward=True, seed=0, time_limit=1)
    assert [entry.status for entry in result.values()] == ["ok", "ok", "failed"]
    assert "second user" in result["unsafe"].note
    assert result["frugal"].ratio == pytest.approx(0.5, rel=0.1)
    for saved in (seen[20], seen[10]):  # only the trial that finds out runs one twice
        assert len({y.data_ptr() for y in saved}) >= len(saved) - 1
