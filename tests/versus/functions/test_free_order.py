"""Results that have more than one right form: indices that tie, and `canonical`."""

from functools import partial

import numpy as np
import pytest
from torch import arange, randint, randn

from support.checking import passes, refusal
from versus import compare

pytestmark = pytest.mark.usefixtures("seeded")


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
