"""`versus.check` on modules, their weights, and gradients."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.nn.utils import prune

from lanekit.devices import dynamo
from support.checking import passes, refusal
from support.operations import rms
from support.programs import need_module

pytestmark = pytest.mark.usefixtures("seeded")


def block():
    return nn.Sequential(nn.Linear(24, 40), nn.BatchNorm1d(40), nn.Dropout(), nn.LayerNorm(40))


def test_a_modules_weights_are_probed_and_it_is_left_as_it_was():
    reference, x = block(), randn(9, 24)
    before, forgetful = copy.deepcopy(reference.state_dict()), copy.deepcopy(reference)
    forgetful[3].forward = lambda x: F.layer_norm(x, [40])  # right while the weights are 1 and 0
    assert passes(copy.deepcopy(reference), reference, (x,))
    assert "probe" in refusal(forgetful, reference, (x,))
    assert "load_state_dict" in refusal(block(), reference, (x,))
    assert reference.training and all(own.requires_grad for own in reference.parameters())
    assert all(torch.equal(own, before[name]) for name, own in reference.state_dict().items())


def test_what_a_forward_pass_stores_in_its_module_is_put_back():
    layer = prune.l1_unstructured(nn.Linear(24, 40), "weight", 0.5)
    weight = layer.weight
    assert passes(lambda x: F.linear(x, layer.weight, layer.bias), layer, (randn(9, 24),))
    assert passes(layer, layer, (randn(9, 24),)) and layer.weight is weight


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_traced_module_is_a_kernel():
    layer, args = nn.Linear(24, 40), (randn(9, 24),)
    assert passes(torch.jit.trace(layer, args), layer, args)


def test_a_module_may_keep_a_table_that_it_makes_from_its_weights():
    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rates", torch.linspace(0.1, 1, 40))
            self.table = None

        def forward(self, x):
            if self.table is None:
                self.table = (torch.arange(len(x))[:, None] * self.rates).cos()
            return x * self.table

    assert passes(Rotary(), Rotary(), (randn(9, 40),))


def test_a_kernel_may_have_repacked_its_weights():
    layer = nn.Linear(24, 40)
    packed, bias = layer.weight.detach().T.contiguous(), layer.bias.detach().clone()
    assert passes(lambda x: x @ packed + bias, layer, (randn(9, 24),))


class Norm(nn.LayerNorm):
    def __init__(self, is_affine):
        super().__init__(40)
        self.scratch, self.is_affine = torch.zeros(1), is_affine

    def forward(self, x):
        return super().forward(x) if self.is_affine else F.layer_norm(x, [40])


def test_a_spare_array_does_not_keep_the_weights_from_being_probed():
    args = (randn(9, 40),)
    for reference in (nn.LayerNorm(40), Norm(True)):
        assert passes(Norm(True), reference, args)
        assert "does not follow the weight 'weight'" in refusal(Norm(False), reference, args)


def test_weights_of_ones_and_zeros_cannot_vouch_for_a_copy():
    def repacked(norm):
        packed = torch.stack([norm.weight, norm.bias]).detach()
        return lambda x: F.layer_norm(x, [40], *packed)

    norm, args = nn.LayerNorm(40), (randn(9, 40),)
    assert "random or trained weights" in refusal(repacked(norm), norm, args)
    assert passes(repacked(norm), norm, args, fixed=["weights"])
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    assert passes(repacked(norm), norm, args)


def test_a_kernel_may_follow_a_weight_that_the_reference_has_repacked():
    class Packing(nn.Linear):
        def __init__(self):
            super().__init__(24, 40)
            self.packed = self.weight.detach().T.contiguous()

        def forward(self, x):
            return x @ self.packed.to(x.dtype) + self.bias

    reference = Packing()
    assert passes(
        lambda x: F.linear(x, reference.weight, reference.bias), reference, (randn(9, 24),)
    )


@pytest.mark.parametrize("make", [nn.LayerNorm, nn.BatchNorm1d])
def test_the_weights_behind_a_plain_function_are_probed(make):
    norm, args = make(40, eps=1e-12).eval().requires_grad_(False), (randn(9, 40),)
    bare = make(40, 1e-12, False) if make is nn.LayerNorm else torch.clone
    assert passes(copy.deepcopy(norm), lambda x: norm(x), args)
    assert passes(lambda x: norm(x + 0), lambda x: norm(x), args)
    assert "weight" in refusal(lambda x: bare(x), lambda x: norm(x), args)


@pytest.mark.full
@pytest.mark.parametrize("fullgraph", [False, True])
def test_so_are_those_behind_a_compiled_one_which_is_not_compiled_for_that(fullgraph):
    need_module("jax")
    import jax  # noqa: F401  (Dynamo cannot trace its pytrees)

    norm, args = nn.LayerNorm(40).requires_grad_(False), (randn(9, 40),)
    compiled = torch.compile(lambda x: norm(x), backend="eager", fullgraph=fullgraph)
    before = dynamo.compilations()
    assert "weight" in refusal(lambda x: F.layer_norm(x, [40]), compiled, args)
    assert dynamo.compilations() == before


def test_buffers_behind_a_plain_function_are_probed_unless_it_updates_them():
    shift, norm, args = nn.Module(), nn.BatchNorm1d(40), (randn(9, 40),)
    shift.register_buffer("mean", torch.zeros(40))
    assert refusal(torch.clone, lambda x: x - shift.mean, args)
    assert passes(lambda x: norm(x + 0), lambda x: norm(x), args)


def test_a_view_of_a_weight_follows_it_and_is_given_back():
    norm = nn.LayerNorm(40)
    gain, bias = norm.weight.detach()[None], norm.bias.data
    assert passes(lambda x: F.layer_norm(x, [40]) * gain + bias, norm, (randn(9, 40),))
    assert (gain.data_ptr(), bias.data_ptr()) == (norm.weight.data_ptr(), norm.bias.data_ptr())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_weight_that_a_tiny_one_hides_is_probed(dtype):
    class Scaled(nn.Linear):
        def __init__(self, uses_bias):
            torch.manual_seed(0)
            super().__init__(40, 40, dtype=dtype)
            self.gain = nn.Parameter(torch.full((40,), 1e-6, dtype=dtype))
            self.uses_bias = uses_bias

        def forward(self, x):
            return x + self.gain * F.linear(x, self.weight, self.bias if self.uses_bias else None)

    arguments = Scaled(True), (randn(9, 40).to(dtype),)
    assert passes(Scaled(True), *arguments)
    assert refusal(Scaled(False), *arguments) and refusal(torch.clone, *arguments)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.slope = slope * x
        return x * x

    @staticmethod
    def backward(ctx, upstream):
        return ctx.slope * upstream, None


def test_gradients_of_arguments_are_checked():
    x = randn(99)
    assert passes(lambda x: Square.apply(x, 2), torch.square, (x,), backward=True)
    assert passes(lambda x: Square.apply(x, 1), torch.square, (x,))
    note = refusal(lambda x: Square.apply(x, 1), torch.square, (x,), backward=True)
    assert "the gradient of args[0]" in note
    assert not x.requires_grad


def test_a_norms_gradient_needs_the_term_that_random_gradients_average_away():
    def detached(x, w):
        return x * (x.detach().float().square().mean(-1, True) + 1e-5).rsqrt().to(x.dtype) * w

    args = (randn(8, 4096).bfloat16(), randn(4096).bfloat16())
    assert "follow the output" in refusal(detached, rms, args, backward=True)


def test_a_forward_pass_may_update_its_statistics():
    def batch_norm(x, mean, var, momentum=0.1):
        return F.batch_norm(x, mean, var, training=True, momentum=momentum)

    args, keywords = (randn(40, 8), randn(8), torch.rand(8)), {"backward": True, "inplace": [1, 2]}
    assert passes(batch_norm, batch_norm, args, **keywords)
    assert "args[1]" in refusal(lambda *own: batch_norm(*own, 0.2), batch_norm, args, **keywords)


class Scale(torch.autograd.Function):
    """x *= w, with the gradient of x multiplied by `gain`."""

    @staticmethod
    def forward(ctx, x, w, gain):
        ctx.factors = gain * w, x.clone()
        ctx.mark_dirty(x)
        return x.mul_(w)

    @staticmethod
    def backward(ctx, upstream):
        return *(upstream * factor for factor in ctx.factors), None


@pytest.mark.parametrize(
    "wrap", [lambda y: y, lambda y: None, torch.sin], ids=["returned", "left", "used"]
)
def test_the_gradient_of_an_argument_that_is_updated_is_checked(wrap):
    def kernel(gain):
        return lambda x, w: wrap(Scale.apply(x, w, gain))

    arguments = (lambda x, w: wrap(x.mul_(w)), (randn(9, 40), randn(9, 40)))
    keywords = {"backward": True, "inplace": [0]}
    assert passes(kernel(1), *arguments, **keywords)
    assert "the gradient of args[0]" in refusal(kernel(2), *arguments, **keywords)


def test_so_is_that_of_an_argument_that_only_the_kernel_uses_up():
    arguments = (torch.mul, (randn(9, 40), randn(9, 40)))
    keywords = {"backward": True, "inplace": [0]}
    assert passes(lambda x, w: Scale.apply(x, w, 1), *arguments, **keywords)
    assert "gradient of args[0]" in refusal(
        lambda x, w: Scale.apply(x, w, 2), *arguments, **keywords
    )


def test_gradients_of_parameters_are_checked():
    layer, x = nn.Linear(24, 40), randn(9, 24)
    assert passes(copy.deepcopy(layer), layer, (x,), backward=True)
    note = refusal(
        lambda x: F.linear(x, layer.weight, layer.bias.detach()), layer, (x,), backward=True
    )
    assert "the gradient of the weight bias" in note
    assert layer.weight.grad is None


@pytest.mark.full
def test_so_are_those_of_a_module_that_a_plain_function_calls():
    model, args = nn.Sequential(nn.Linear(24, 40), nn.Linear(40, 9)), (randn(9, 24),)
    twin, layer = copy.deepcopy(model[0]), model[0]

    def reference(x):
        return model[0](x)

    for kernel in (reference, twin, lambda x: twin(x)):
        assert passes(kernel, reference, args, backward=True)
    note = refusal(
        lambda x: F.linear(x, layer.weight, layer.bias.detach()), reference, args, backward=True
    )
    assert "the gradient of the weight 0.bias" in note


@pytest.mark.parametrize("backward", [False, True])
def test_weights_under_other_names_are_matched_by_their_values(backward):
    class Renamed(nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.gamma, self.beta = nn.Parameter(torch.ones(40)), nn.Parameter(torch.zeros(40))
            self.register_buffer("scratch", torch.zeros(40))
            self.gain = gain

        def forward(self, x):
            return F.layer_norm(x, [40], self.gamma, self.gain * self.beta)

    assert passes(Renamed(1), nn.LayerNorm(40), (randn(9, 40),), backward=backward)
    assert refusal(Renamed(0), nn.LayerNorm(40), (randn(9, 40),), backward=backward)
