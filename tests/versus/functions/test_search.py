"""From one ordinary example, the search finds faults that need other values."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import arange, nn, rand, randint, randn, tensor

from support.checking import passes, refusal, spare_repeats
from support.operations import causal
from versus import WrongResult, check, compare


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    torch.manual_seed(0)
    spare_repeats(monkeypatch)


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


def by_sorting(x, k):
    return x.argsort(descending=True, stable=True)[:, :k]


@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_any_index_that_ties_is_right(library):
    def reference(x):
        return np.argsort(-np.maximum(x, 0), kind="stable")[:, :4]

    def last_wins(x):
        return 7 - reference(x[:, ::-1])

    x = randn(64, 8)
    if library == "numpy":
        assert passes(last_wins, reference, (x.numpy(),))
    else:
        w = randn(8, 8)
        assert passes(
            lambda x, w: by_sorting((x @ w).relu(), 4),
            lambda x, w: (x @ w).relu().topk(4)[1],
            (x, w),
        )


def test_a_tie_does_not_excuse_an_index_twice_or_out_of_range():
    def by_value(x):
        return (x[:, None] == x.topk(2)[0][..., None]).int().argmax(-1)

    def by_sum(x):
        return ((x == x.amax(1, True)) * arange(8)).sum(1)

    assert "one index twice" in refusal(by_value, lambda x: x.topk(2)[1], (randn(16, 8),))
    assert "8 to choose from" in refusal(by_sum, lambda x: x.argmax(1), (randn(16, 8),))


def seen_by_kernel(reference, args, position):
    seen = []

    def kernel(*now):
        seen.append(now[position].clone())
        return reference(*now)

    check(kernel, reference, args, seed=0)
    return torch.stack(seen)


def segment_sums(x, offsets):
    return torch.stack([x[a:b].sum(0) for a, b in itertools.pairwise(offsets.tolist())])


def prefix_sums(x, lengths):
    return torch.stack([row[:n].sum(0) for row, n in zip(x, lengths.tolist())])


def test_offsets_stay_sorted_and_keep_their_ends():
    seen = seen_by_kernel(segment_sums, (randn(64, 8), arange(0, 65, 16)), 1)
    lengths = seen.diff()
    assert lengths.min() == 0 and lengths.max() == 64 and (lengths.sum(1) == 64).all()
    assert (lengths[:, 0] == 0).any() and (lengths[:, -1] == 0).any()


@pytest.mark.parametrize("rows", [64, 100])
def test_counts_keep_their_sum(rows):
    def reference(x, counts):
        return segment_sums(x, F.pad(counts.cumsum(0), (1, 0)))

    seen = seen_by_kernel(reference, (randn(rows, 8), torch.full((4,), 16)), 1)
    assert (seen.sum(1) == 64).all() and seen.min() == 0 and seen.max() == 64


def test_lengths_that_add_up_to_an_axis_by_chance_are_no_counts():
    seen = seen_by_kernel(
        prefix_sums, (randn(4, 1, 8)[:, 0].repeat(1, 2)[:, :4], torch.full((4,), 4)), 1
    )
    assert seen.max() == 4 and seen.min() == 0


def test_an_index_reaches_the_end_of_its_axis_and_no_further():
    seen = seen_by_kernel(lambda table, ids: table[ids], (randn(300, 512), arange(8)), 1)
    assert (seen.min(), seen.max()) == (0, 299)
    seen = seen_by_kernel(prefix_sums, (randn(3, 50, 64), tensor([5, 9, 7])), 1)
    assert (seen.min(), seen.max()) == (0, 50)


def test_an_index_into_a_table_that_is_no_argument_stays_in_the_examples_range():
    table = randn(12, 64)
    seen = seen_by_kernel(lambda x, ids: x + table[ids], (randn(8, 64), arange(8)), 1)
    assert seen.max() == 7


def test_an_index_repeats_only_if_the_order_does_not_matter():
    args = (randn(64, 8), torch.randperm(64)[:24], randn(24, 8))
    for scatter, may_repeat in ((torch.index_add, True), (torch.index_copy, False)):
        seen = seen_by_kernel(lambda base, at, x, f=scatter: f(base, 0, at, x), args, 1)
        assert any(len(index.unique()) < 24 for index in seen) == may_repeat


def test_choices_stay_distinct_in_each_row_and_starve_an_expert():
    seen = seen_by_kernel(lambda w, top: w[top].sum(1), (randn(8, 16), randn(64, 8).topk(2)[1]), 1)
    assert (seen[..., 0] != seen[..., 1]).all() and min(len(top.unique()) for top in seen) == 2


def test_lengths_never_reach_a_tables_padding():
    def reference(cache, table, lengths):
        return prefix_sums(cache[table].flatten(1, 2), lengths)

    args = (randn(8, 4, 16), tensor([[3, 5, 1], [2, -1, -1]]), tensor([11, 3]))
    assert (seen_by_kernel(reference, args, 2) <= args[2]).all()
    assert ((seen_by_kernel(reference, args, 1) < 0) == (args[1] < 0)).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_unused_end_of_a_cache_may_hold_nan_but_an_idle_expert_does_not():
    def times_zero(x, lengths):
        return (x * (arange(x.shape[1]) < lengths[:, None])[..., None]).sum(1)

    def chosen(x, weights, choice):
        return torch.einsum("ti,tio->to", x, weights[choice])

    def dense(x, weights, choice):
        return torch.einsum("ti,eio,te->to", x, weights, F.one_hot(choice, 8).float())

    assert "never reads" in refusal(
        times_zero, prefix_sums, (randn(3, 20, 8), torch.full((3,), 20))
    )
    assert passes(dense, chosen, (randn(5, 16), randn(8, 16, 4), randint(6, (5,))))
    routed = [lambda x, w, logits, f=f: f(x, w, logits.argmax(1)) for f in (dense, chosen)]
    assert passes(*routed, (randn(2, 16), randn(8, 16, 4), randn(2, 8)))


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


def grouped(x, choice, stable=True, shift=0):
    order = (
        choice.argsort(stable=True) if stable else len(x) - 1 - choice.flip(0).argsort(stable=True)
    )
    return x[order.roll(shift)], choice[order], order


def by_token(result):
    rows, groups, order = result
    return rows[order.argsort()], groups


@pytest.mark.parametrize("backward", [False, True])
def test_a_result_may_come_in_a_free_order(backward):
    args, keywords = (
        (randn(32, 8), randint(4, (32,))),
        {"backward": backward, "canonical": by_token},
    )
    assert refusal(partial(grouped, stable=False), grouped, args)
    assert passes(partial(grouped, stable=False), grouped, args, **keywords)
    assert refusal(partial(grouped, stable=False, shift=1), grouped, args, **keywords)
    assert "`canonical`" in refusal(lambda x, choice: x, grouped, args, **keywords)


def test_compare_never_times_the_canonical_form(time):
    def slowly(result):
        time.sleep(1)
        return by_token(result)

    def costing(function):
        return lambda *args: (time.sleep(1e-3), function(*args))[1]

    contenders = {"a": costing(grouped), "b": costing(partial(grouped, stable=False))}
    result = compare(contenders, (randn(32, 8), randint(4, (32,))), canonical=slowly, seed=0)
    assert result["b"].status == "ok" and result["b"].median_ns < 2e6
    with pytest.raises(ValueError, match="would be timed"):
        compare(contenders, (randn(32, 8), randint(4, (32,))), canonical=slowly, backward=True)
