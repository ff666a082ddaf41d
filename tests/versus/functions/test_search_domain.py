"""Varied integers keep the structure that the example and the reference give them."""

import pytest
import torch
import torch.nn.functional as F
from torch import arange, randint, randn, tensor

from support.checking import passes, refusal
from support.sums import prefix_sums, segment_sums
from versus import check

pytestmark = pytest.mark.usefixtures("seeded")


def seen_by_kernel(reference, args, position):
    seen = []

    def kernel(*now):
        seen.append(now[position].clone())
        return reference(*now)

    check(kernel, reference, args, seed=0)
    return torch.stack(seen)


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
