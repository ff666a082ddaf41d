"""A contender's own reference, loss, `math` and `fixed`."""

import math

import numpy as np
import pytest
import torch

from support.checking import refusal
from support.contenders import W, X, linear, race, rounded, rows_of, transposed
from versus import BadReference, Contender, check, compare

pytestmark = pytest.mark.usefixtures("seeded")


def test_fixed_counts_the_arguments_that_the_reference_takes():
    def swapped(x, w):
        return w.copy(), x

    def own(w, x):
        return linear(x, w)

    def held(contender, **keywords):
        return list(check(contender, linear, (X, W), seed=0, **keywords).held)

    assert held(Contender(own, prepare=swapped, fixed=[0])) == ["x"]
    assert held(Contender(own, prepare=swapped, reference=own, fixed=[0])) == ["w"]
    assert held(Contender(own, prepare=swapped, reference=own), fixed=[0]) == ["x"]
    stale = Contender(lambda w, x: linear(x, W), prepare=swapped, reference=own)
    assert "the Contender's `fixed`" in refusal(stale, linear, (X, W), fixed=[1])


def test_math_is_one_contenders(time):
    def half(x, w):
        return x.astype(np.float16), w.astype(np.float16)

    kernel = time.costing(20, lambda x, w: linear(x.astype(np.float32), w))
    result = race(
        time, a=Contender(kernel, prepare=half), b=Contender(kernel, prepare=half, math="f16")
    )
    assert [x.status for x in result.values()] == ["ok", "failed", "ok"]


def masked(x, scale=1.0, fill=-np.inf):
    return np.where(np.eye(*x.shape, dtype=bool), fill, x * scale)


@pytest.mark.parametrize(
    ("own", "shared", "loss"),
    [
        (lambda x: x * 1.25, lambda x: x * 1, 0.25),
        (lambda x: [x * 1.25], lambda x: x * 1, 0.25),
        (lambda x: {"b": -x, "a": x * 1}, lambda x: {"a": x * 1, "b": -x}, 0),
        (lambda x: (x * 1.25, x.argmin(1)), lambda x: (x * 1, x.argmax(1)), 0.25),
        (lambda x: masked(x, 1.25), masked, 0.25),
        (lambda x: masked(x, fill=0), masked, math.inf),
        (masked, lambda x: masked(x, fill=0), math.inf),
        (lambda x: x.T * 1, lambda x: x * 1, math.inf),
        (lambda x: (x * 1, -x), lambda x: x * 1, math.inf),
        (lambda x: x * 1, lambda x: x * 0, math.inf),
    ],
)
def test_loss_of_an_own_reference_without_prepare(own, shared, loss):
    result = check(Contender(own, reference=own), shared, (X,), seed=0)
    assert result.loss == pytest.approx(loss)
    shown = "unknown" if loss == math.inf else f"{loss:.0%}"
    assert f"loss against the shared reference is {shown}." in " ".join(str(result).split())


def test_an_undefined_loss_is_null_in_the_rows(time):
    def flat(x, w):
        return linear(x, w).reshape(-1)

    result = race(time, flat=Contender(time.costing(20, flat), reference=flat))
    assert result["flat"].loss == math.inf
    assert {row["loss"] for row in rows_of(result) if "loss" in row} == {None}


def test_an_own_reference_needs_something_to_probe(time):
    def hidden(x, w):
        return lambda: linear(x, w)

    contender = Contender(lambda f: f(), prepare=hidden, reference=lambda f: f())
    with pytest.raises(BadReference, match=r"for mine, .*`prepare` gives no NumPy"):
        race(time, mine=contender)
    with pytest.raises(ValueError, match=r"own reference.* does not fit"):
        check(Contender(linear, prepare=rounded, reference=lambda x: x), linear, (X, W))


def test_a_build_covers_prepare_and_reference(time):
    kernel = time.costing(20, linear)
    result = race(
        time,
        plain=kernel,
        same=Contender(kernel),
        a=Contender(kernel, prepare=rounded, reference=linear),
        b=Contender(kernel, prepare=lambda x, w: (x, w), reference=linear),
        c=Contender(kernel, prepare=rounded, reference=lambda x, w: (w @ x.T).T),
    )
    builds = {row["system"]: row["source"]["code"] for row in rows_of(result) if "source" in row}
    assert builds["plain"] == builds["same"] and len(set(builds.values())) == 4


@pytest.mark.parametrize(
    ("terms", "keywords", "said"),
    [
        ({"prepare": transposed}, {"backward": True}, "`prepare` cannot be used with backward"),
        ({"reference": linear}, {"inplace": [0]}, "`reference` cannot be used with `inplace`"),
        ({"fixed": [0]}, {"backward": True}, "same for all"),
        ({"fixed": [2]}, {}, "from 0 to 1, not 2"),
        ({"prepare": 3}, {}, "prepare is a function, not int"),
        ({"math": "f7"}, {}, "math is one of"),
    ],
)
def test_what_is_not_supported_is_refused(terms, keywords, said):
    with pytest.raises(ValueError, match=said):
        check(Contender(linear, **terms), linear, (X, W), **keywords)
    with pytest.raises(ValueError, match=said):
        compare(linear, Contender(linear, **terms), (X, W), **keywords)


def test_math_alone_goes_with_backward(time):
    args = torch.tensor(X), torch.tensor(W)

    def kernel(x, w):
        y = time.costing(20, linear)(x, w)
        y.register_hook(time.costing(20, lambda gradient: gradient))
        return y

    contenders = {"a": kernel, "b": Contender(kernel, math="tf32")}
    result = compare(contenders, args, reference=linear, backward=True, time_limit=0.01)
    assert [x.status for x in result.values()] == ["ok", "ok"]
