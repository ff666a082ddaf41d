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


def product_with(save, load=lambda ctx: ctx.saved_tensors, forward=torch.mul, spent=None):
    """As a gated unit does, it writes both gradients over its arguments."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            a, b = a.contiguous(), b.contiguous()
            save(ctx, a, b)
            return forward(a, b)

        @staticmethod
        def backward(ctx, dy):
            a, b = (x.data.view(dy.shape) for x in load(ctx))
            da, db = (spent or gradients)(dy, a, b)
            return a.copy_(da), b.copy_(db)

    return lambda a, b: Product.apply(a, b)


def gradients(dy, a, b):
    return dy * b, dy * a


def save_both(ctx, a, b):
    ctx.save_for_backward(a, b)


def product(a, b):
    return a * b


PAIR = (X, X.flip(0) + 1)


@pytest.mark.parametrize(
    ("kernel", "args"),
    [
        (product_with(save_both), PAIR),
        (product_with(save_both), tuple(x.T for x in PAIR)),
        (product_with(lambda ctx, a, b: save_both(ctx, a.view(-1), b.view(-1))), PAIR),
        (product_with(lambda ctx, *ab: setattr(ctx, "ab", ab), lambda ctx: ctx.ab), PAIR),
    ],
    ids=["saved", "saved on one layout only", "views", "attributes"],
)
def test_saved_arguments_may_be_overwritten(monkeypatch, kernel, args):
    spare_repeats(monkeypatch)
    assert passes(kernel, product, args, backward=True)
    assert torch.equal(PAIR[1], X.flip(0) + 1)


def test_its_gradients_are_still_judged():
    kernel = product_with(save_both, spent=lambda dy, a, b: (a.copy_(dy * b), dy * a))
    assert "the gradient of args[1]" in refusal(kernel, product, PAIR, backward=True)


def test_only_arguments_that_it_overwrites_are_spared_shared_memory():
    holdings = {0: Holding.ALIASED, 1: Holding.BROADCAST}
    assert not Bound(product_with(save_both), product, PAIR, True).call.stand_ins(holdings)
    copying = product_with(save_both, lambda ctx: [x.clone() for x in ctx.saved_tensors])
    assert len(Bound(copying, product, PAIR, True).call.stand_ins(holdings)) == 2


@pytest.mark.parametrize("undo", [False, True], ids=["left", "undone by the backward pass"])
def test_the_forward_pass_may_not_change_a_saved_argument(undo):
    def backward(dy, x):
        return dy * (x.data.neg_() if undo else -x).exp()

    kernel = exp_with(backward, lambda x, y: x, lambda x: (-x.data.neg_()).exp())
    assert "changed its input" in refusal(kernel, torch.exp, (X,), backward=True)


def test_an_argument_that_was_not_saved_is_the_callers_unless_inplace_lists_it(monkeypatch):
    spare_repeats(monkeypatch)
    seen = {}

    def save(ctx, a, b):
        ctx.save_for_backward(a)
        seen["b"] = b

    kernel = product_with(save, lambda ctx: (*ctx.saved_tensors, seen["b"]))
    note = refusal(kernel, product, PAIR, backward=True)
    assert "changed its input 'args[1]'" in note
    assert "list its position in `inplace`" in note
    assert passes(kernel, product, PAIR, backward=True, inplace=[1])


def test_a_write_beside_a_saved_argument_is_refused():
    def backward(dy, x):
        x.data.as_strided((1,), (1,), x.storage_offset() - 1).zero_()
        return x.data.exp_().mul_(dy)

    kernel = exp_with(backward, lambda x, y: x)
    assert "wrote outside" in refusal(kernel, torch.exp, (X,), backward=True)


def test_a_saved_parameter_is_not_the_kernels():
    args = (X, torch.nn.Parameter(PAIR[1]))
    assert "input 'args[1]'" in refusal(product_with(save_both), product, args, backward=True)


def test_nor_is_a_weight_that_its_own_function_saved():
    class Scale(torch.nn.Module):
        def __init__(self, multiply):
            super().__init__()
            self.multiply, self.scale = multiply, torch.nn.Parameter(PAIR[1].clone())

        def forward(self, x):
            return self.multiply(x, self.scale)

    note = refusal(Scale(product_with(save_both)), Scale(product), (X,), backward=True)
    assert "changed the weight scale" in note


class ExpInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, dy):
        return into_saved(dy, *ctx.saved_tensors)


@pytest.mark.parametrize(
    ("reference", "kernel", "inplace"),
    [
        (exp_with(into_saved, lambda x, y: y), torch.exp, ()),
        (exp_with(lambda dy, x: x.data.exp_().mul_(dy), lambda x, y: x), torch.exp, ()),
        (lambda x: ExpInPlace.apply(x) * 2, lambda x: x.exp_() * 2, (0,)),
    ],
    ids=["output", "argument", "inplace argument"],
)
def test_a_reference_may_overwrite_what_it_saved(monkeypatch, reference, kernel, inplace):
    spare_repeats(monkeypatch)
    assert passes(kernel, reference, (X,), backward=True, inplace=inplace)
    note = refusal(lambda x: kernel(x) * 1.01, reference, (X,), backward=True, inplace=inplace)
    assert "out" in note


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


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_every_rival_is_timed_on_restored_arguments(time, order):
    def recording(ms, backward, saved):
        def recorded(dy, x):
            seen[ms].append(x.clone())
            return backward(dy, x.data)

        return exp_with(time.costing(ms, recorded), saved, time.costing(1, torch.exp))

    seen = {10: [], 20: []}
    rivals = [
        ("frugal", recording(10, lambda dy, x: x.exp_().mul_(dy), lambda x, y: x)),
        ("plain", recording(20, lambda dy, x: x.exp() * dy, lambda x, y: x.clone())),
    ]
    options = {"reference": torch.exp, "backward": True, "seed": 0, "time_limit": 1}
    result = compare(dict(rivals[::order]), (X,), **options)
    assert [entry.status for entry in result.values()] == ["ok", "ok"]
    assert result[rivals[::order][1][0]].ratio == pytest.approx(2**order, rel=0.1)
    upstream = Bound(torch.exp, torch.exp, (X,), backward=True).values[1]
    left = X.exp() * torch.from_numpy(upstream)  # what "frugal" leaves in the argument
    for arguments in seen.values():
        assert any(torch.equal(x, X) for x in arguments)
        assert not any(torch.allclose(x, left) for x in arguments)
