"""`versus.check` on the arguments and results that real functions have."""

import copy
import itertools
import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.nn.utils import prune

from lanekit.host.clock import Clock
from support.operations import causal, rms, softmax
from versus import BadReference, WrongResult, check


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def refusal(*arguments, **keywords):
    with pytest.raises(WrongResult) as raised:
        check(*arguments, **{"seed": 0, **keywords})
    return str(raised.value)


def passes(*arguments, **keywords):
    return check(*arguments, **{"seed": 0, **keywords}).probes > 0


def test_a_failure_says_where_and_its_seed_repeats_it():
    def naive(x):
        return {"p": x.exp() / x.exp().sum(-1, keepdim=True)}

    arguments = (naive, lambda x: {"p": softmax(x)}, (randn(9, 70),))
    note = refusal(*arguments, seed=None)
    wanted = r"on the probe with .*: in out\['p'\], .* at \[\d+, \d+\]: got .*, expected .*, "
    found = re.search(wanted + r"off by .* where .* is allowed.* seed=(\d+)", note)
    assert found and refusal(*arguments, seed=int(found[1])) == note
    assert issubclass(WrongResult, AssertionError)


def test_probes_reach_signs_that_the_arguments_lack():
    assert "probe" in refusal(lambda x: x + 0, torch.relu, (torch.rand(99),))


def test_a_small_row_is_not_hidden_by_a_large_one():
    x = randn(2, 64) * torch.tensor([[1e2], [1e-2]])
    assert "at [1, " in refusal(lambda x: x * torch.tensor([[2], [2.1]]), lambda x: 2 * x, (x,))


def test_mixed_dtypes_scalars_and_nested_results():
    def reference(table, ids, keep, scale, mode):
        rows = table[ids] * keep[:, None] * scale
        return {"rows": rows, mode: [rows.argmax(-1), (rows > 0, rows.float().sum())]}

    def off_by_one(table, ids, *others):
        return reference(table, ids.clamp_max(7), *others)

    args = (randn(9, 40).bfloat16(), torch.arange(9).flip(0), randn(9) > -9, 0.5, "more")
    assert passes(reference, reference, args)
    assert "out['more'][0]" in refusal(off_by_one, reference, args)


def test_integer_results_are_exact():
    def reference(a, b):
        return a.astype(np.int32) @ b.astype(np.int32)

    args = tuple(np.random.default_rng(0).integers(-127, 128, (2, 64, 64), np.int8))
    assert passes(lambda a, b: np.einsum("ik,kj", a, b, dtype=np.int32), reference, args)
    assert "none is allowed" in refusal(lambda a, b: reference(a, b) | 1, reference, args)


def test_an_index_may_differ_at_a_near_tie_only():
    x = randn(50, 9)
    x[:, 3] = x[:, 5] = 9
    assert passes(lambda x: 8 - x.flip(1).argmax(1), lambda x: x.argmax(1), (x,))
    assert refusal(lambda x: x[:, :-1].argmax(1), lambda x: x.argmax(1), (x,))


@pytest.mark.parametrize("shape", [(1, 8), (4, 32000)])
def test_ties_that_only_a_probe_makes_are_not_held_against_an_index(shape):
    def by_sorting(x):
        return x.softmax(-1).sort(descending=True)[1][:, :5]

    x = randn(shape)
    assert passes(by_sorting, lambda x: x.softmax(-1).topk(5)[1], (x,))
    assert passes(lambda x: x.topk(5)[1], by_sorting, (x,))
    assert refusal(lambda x: x[:, :-1].argmax(1), lambda x: x.argmax(1), (x,))


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: x.double() + 1, "dtype is torch.float64"),
        (lambda x: (x + 1)[None], "shape is (1, 4, 9)"),
        (lambda x: None, "gives NoneType"),
        (lambda x: (x + 1, x), "gives tuple"),
        (lambda x: x.add_(1), "list its position in `inplace`"),
    ],
)
def test_a_result_of_another_form_is_wrong(kernel, cause):
    assert cause in refusal(kernel, lambda x: x + 1, (randn(4, 9),))


@pytest.mark.parametrize("library", [torch.from_numpy, np.asarray])
def test_strides_reach_the_kernel(library):
    x = library(np.random.default_rng(0).random((30, 40), np.float32))[:, ::2].T

    def ignores_strides(x):
        if torch.is_tensor(x):
            return 2 * x.as_strided(x.shape, (x.shape[1], 1))
        return 2 * np.lib.stride_tricks.as_strided(x, strides=(4 * x.shape[1], 4))

    assert passes(lambda x: x + x, lambda x: 2 * x, (x,))
    assert "given inputs" in refusal(ignores_strides, lambda x: 2 * x, (x,))


def test_a_cast_inside_the_reference_does_not_blunt_it():
    x, w = randn(9, 300), randn(300)
    assert passes(lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), rms, (x, w))
    assert refusal(lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), rms, (x, w))


def test_a_numpy_reference_serves_a_torch_kernel():
    assert passes(torch.sigmoid, lambda x: 1 / (1 + np.exp(-x)), (randn(99).bfloat16(),))
    assert refusal(torch.tanh, lambda x: 1 / (1 + np.exp(-x)), (randn(99),))


@pytest.mark.parametrize("masked", [-math.inf, -1e9, torch.finfo(torch.float32).min])
def test_masks_stay_masks_and_infinities_must_coincide(masked):
    args = (randn(12, 12), causal(12).clamp_min(masked))

    def reference(x, mask):
        return (x + mask).log_softmax(-1)

    assert passes(lambda x, m: (x + m) - (x + m).logsumexp(-1, True), reference, args)
    assert refusal(lambda x, m: reference(x, m).clamp_min(-1e4), reference, args)


def test_probes_keep_to_the_domain():
    def reference(x, variance):
        return x / variance.sqrt()

    args = (randn(9, 40), torch.rand(40) + 0.1)
    assert check(lambda x, v: x * v.rsqrt(), reference, args, seed=0).probes > 3
    assert refusal(lambda x, v: x * (v + 1e-6).rsqrt(), reference, args)


def test_an_assertion_in_the_reference_narrows_the_domain():
    def reference(x, scale):
        assert (scale > 0).all()
        return x / scale

    assert passes(lambda x, s: x * (-s.log()).exp(), reference, (randn(9, 40), torch.rand(40) + 1))


def test_a_fixed_argument_is_left_as_given():
    table = randn(40)
    arguments = (lambda x, _: x * table, lambda x, table: x * table, (randn(9, 40), table))
    assert "`fixed`" in refusal(*arguments)
    assert passes(*arguments, fixed=[1])


def test_an_argument_that_is_declared_in_place_is_a_result():
    def reference(p, g):
        p -= 0.1 * g

    p, g = randn(2, 99)
    before = p.clone()
    assert passes(lambda p, g: p.add_(g, alpha=-0.1), reference, (p, g), inplace=[0])
    assert "args[0]" in refusal(lambda p, g: p.sub_(g), reference, (p, g), inplace=[0])
    assert torch.equal(p, before)


def test_an_update_is_judged_even_if_the_given_values_hide_it():
    def append(k, cache):
        cache[3] = k
        return 2 * k

    def clip(g):
        return g.norm(), g.mul_((100 / g.norm()).clamp_max(1)).shape[0]

    args = (randn(64), randn(8, 64))
    append(*args)
    assert passes(append, append, args, inplace=[1])
    assert "args[1]" in refusal(lambda k, cache: 2 * k, append, args, inplace=[1])
    assert "args[0]" in refusal(lambda g: (g.norm(), 9), clip, (randn(9, 40),), inplace=[0])


def test_an_argument_that_the_reference_never_writes_may_be_used_up():
    assert passes(
        lambda x: x.exp_().log_().sum(1),
        lambda x: x.exp().log().sum(1),
        (randn(9, 40),),
        inplace=[0],
    )


def test_a_tier_must_be_declared():
    def narrow(a, b):
        return a.bfloat16().float() @ b.bfloat16().float()

    args = (randn(30, 70), randn(70, 20))
    assert "declare that with `math`" in refusal(narrow, torch.matmul, args)
    assert check(narrow, torch.matmul, args, math="bf16", seed=0).math == "bf16"


@pytest.mark.parametrize("math", [None, "f32"])
def test_a_narrow_gradient_does_not_blunt_the_check_of_wide_weights(math):
    def step(p, g, rate=1e-3):
        p -= rate * g.float()

    args, keywords = (randn(999), randn(999).bfloat16()), {"inplace": [0], "math": math}
    assert passes(lambda p, g: p.add_(g, alpha=-1e-3), step, args, **keywords)
    assert refusal(lambda p, g: step(p, g, -1e-3), step, args, **keywords)
    assert refusal(lambda p, g: p.copy_((p - 1e-3 * g).bfloat16()), step, args, **keywords)


def test_a_finer_tier_holds_for_the_outputs_that_are_as_fine():
    def reference(a, b):
        return a.float() @ b.float(), a.sin()

    def rounded(a, b):
        return (a @ b).float(), a.sin()

    args = (randn(30, 70).bfloat16(), randn(70, 20).bfloat16())
    assert passes(rounded, reference, args) and passes(reference, reference, args, math="f32")
    assert "in out[0]" in refusal(rounded, reference, args, math="f32")


def test_a_narrow_mask_sets_no_tier():
    args = (randn(12, 12), causal(12).bfloat16())
    assert check(*[lambda x, mask: softmax(x + mask)] * 2, args).math == "f32"


def test_a_kernel_that_remembers_or_stops_writing_is_wrong():
    x, out, calls = randn(99), torch.empty(99), itertools.count()

    def writes_once(x):
        return out if next(calls) else out.copy_(x.sin())

    answer = x.sin()
    assert refusal(lambda x: answer, torch.sin, (x,))
    assert torch.equal(answer, x.sin())
    assert "nan" in refusal(writes_once, torch.sin, (x,))


@pytest.mark.parametrize(("call_ms", "is_caught"), [(0, True), (5, True), (300, False)])
def test_small_calls_are_repeated_on_a_slow_machine_but_not_for_long(
    monkeypatch, call_ms, is_caught
):
    calls = []

    def tires(x):
        calls.append(None)
        return x.sin() * (len(calls) < 60)

    clock = Clock(lambda: len(calls) * call_ms * 1_000_000)
    monkeypatch.setattr("versus.functions.check._CLOCK", clock)
    if is_caught:
        assert "on repeating the call" in refusal(tires, torch.sin, (randn(99, 99),))
    else:
        assert passes(tires, torch.sin, (randn(99, 99),))
        assert len(calls) < 20


def test_check_counts_its_calls_and_makes_enough_to_find_a_race(monkeypatch):
    monkeypatch.setattr("versus.functions.check._CLOCK", Clock(lambda: 0))
    assert check(torch.sin, torch.sin, (randn(128, 1024),)).calls == 400


def test_further_cases_are_checked():
    def whole_blocks(x):
        return x[: len(x) // 8 * 8].sum()

    assert passes(whole_blocks, torch.sum, (randn(64),))
    assert passes(
        torch.matmul, torch.mm, (randn(4, 9), randn(9, 5)), cases=[(randn(0, 9), randn(9, 5))]
    )
    assert "cases[1]" in refusal(
        whole_blocks, torch.sum, (randn(64),), cases=[(randn(8),), (randn(9),)]
    )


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


def test_gradients_of_parameters_are_checked():
    layer, x = nn.Linear(24, 40), randn(9, 24)
    assert passes(copy.deepcopy(layer), layer, (x,), backward=True)
    note = refusal(
        lambda x: F.linear(x, layer.weight, layer.bias.detach()), layer, (x,), backward=True
    )
    assert "the gradient of the weight bias" in note
    assert layer.weight.grad is None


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
    class Norm(nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.gamma, self.beta = nn.Parameter(torch.ones(40)), nn.Parameter(torch.zeros(40))
            self.gain = gain

        def forward(self, x):
            return F.layer_norm(x, [40], self.gamma, self.gain * self.beta)

    assert passes(Norm(1), nn.LayerNorm(40), (randn(9, 40),), backward=backward)
    assert refusal(Norm(0), nn.LayerNorm(40), (randn(9, 40),), backward=backward)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (lambda x: x.missing(), "it raised AttributeError"),
        (lambda x: F.dropout(x), "two values of out"),
        (lambda x: x * math.nan, "no finite value"),
        (lambda x: "text", "gives str"),
        (lambda x: None, "returns nothing"),
    ],
)
def test_a_faulty_reference_is_blamed(reference, cause):
    with pytest.raises(BadReference, match=cause):
        check(lambda x: x + 0, reference, (randn(99),))


def test_a_constant_reference_verifies_nothing():
    with pytest.raises(BadReference, match="verifies nothing"):
        check(torch.ones_like, lambda x: x[..., None].softmax(-1)[..., 0], (randn(99),))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"args": randn(3)}, "args is a tuple"),
        ({"fixed": [1]}, "positions in args"),
        ({"math": "fast"}, "fast"),
        ({"seed": -1}, "seed is"),
        ({"cases": [randn(3)]}, "list of tuples"),
    ],
)
def test_wrong_usage_is_named(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        check(torch.sin, torch.sin, **{"args": (randn(3),), **keywords})


def test_forgotten_args_are_not_the_references_fault():
    with pytest.raises(ValueError, match="args does not fit the reference: missing"):
        check(softmax, softmax)


def test_the_reference_runs_at_most_30_times():
    calls = itertools.count()

    def reference(x, w):
        next(calls)
        return rms(x, w)

    check(lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), reference, (randn(9, 4096), randn(4096)))
    assert next(calls) <= 30
