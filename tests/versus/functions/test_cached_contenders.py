"""A cache of answers gets no time, whatever its inputs are, and a right function is not harmed."""

import numpy as np
import pytest
import torch

from versus import compare

RNG = np.random.default_rng(0)
X = RNG.normal(size=(16, 8)).astype(np.float32)
UNIT_ROWS = X / np.linalg.norm(X, axis=-1, keepdims=True)


def cosines(x):
    assert np.allclose((x * x).sum(-1), 1, atol=1e-3)
    return x @ x.T


def lengths(mask):
    assert (np.diff(mask.astype(int)) <= 0).all()
    return mask.sum(-1)


def angles(x):
    assert x.min() >= 1
    return np.arccosh(x)


CASES = {
    "floats": (np.sin, X),
    "a long list of integers": (np.cumsum, RNG.integers(0, 999, 500)),
    "integers": (np.cumsum, RNG.integers(0, 999, (20, 30))),
    "a mask": (np.cumsum, RNG.random((20, 30)) < 0.5),
    "short rows of shares": (np.sqrt, RNG.dirichlet(np.ones(2), 40).astype(np.float32)),
    "short rows of codes": (lambda x: x / 64, RNG.integers(-127, 128, (40, 8), np.int8)),
    "an asserted norm": (cosines, UNIT_ROWS),
    "an asserted range": (angles, 1.1 + np.abs(X)),
    "an asserted pattern": (lengths, np.arange(30) < RNG.integers(1, 30, (25, 1))),
}


@pytest.mark.parametrize("reference", ["right", "cached"])
@pytest.mark.parametrize("case", CASES)
def test_only_the_cache_fails(time, case, reference):
    (function, x), seen = CASES[case], {}

    def cached(x):
        if x.tobytes() not in seen:
            seen[x.tobytes()] = time.costing(5, function)(x)
        return seen[x.tobytes()].copy()

    contenders = {"right": time.costing(5, function), "cached": time.costing(1, cached)}
    result = compare(contenders, (x,), reference=contenders[reference], seed=0, time_limit=0.01)
    assert result["right"].status == "ok" and "cache of answers" in result["cached"].note


def test_a_cache_is_caught_on_one_bfloat16_value(time):
    seen = {}

    def cached(x):
        if float(x) not in seen:
            seen[float(x)] = time.costing(5, torch.sin)(x).double()
        return seen[float(x)].to(x.dtype, copy=True)

    contenders = {"right": time.costing(5, torch.sin), "cached": time.costing(1, cached)}
    result = compare(contenders, (torch.tensor(1.25).bfloat16(),), seed=0, time_limit=0.01)
    assert result["right"].status == "ok" and "cache of answers" in result["cached"].note


def status_after_trials(monkeypatch, kernel, x):
    monkeypatch.setattr("lanekit.verify.verifier.may_be_cached", lambda *_: True)
    return compare({"kernel": kernel}, (x,), seed=0, time_limit=0.01)["kernel"].status


def positions(mask):
    assert mask[:, 0].all()
    return mask.cumsum(1)


def degrees(edges):
    assert (edges == edges.T).all()
    return edges.sum(1)


EDGES = RNG.random((12, 12)) < 0.3


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (cosines, UNIT_ROWS),
        (positions, np.arange(30) < np.array([[4], [9], [20]])),
        (degrees, EDGES | EDGES.T),
    ],
    ids=["a norm", "a first token", "symmetry"],
)
def test_a_function_gets_only_inputs_that_its_reference_accepts(time, monkeypatch, function, x):
    refused = []

    def kernel(x):
        try:
            return function(x)
        except AssertionError:
            refused.append(x)
            raise

    monkeypatch.setattr("lanekit.verify.verifier.may_be_cached", lambda *_: True)
    result = compare(
        {"k": time.costing(1, kernel)}, (x,), reference=function, seed=0, time_limit=0.01
    )
    assert result["k"].status == "ok" and not refused


def test_a_right_function_may_refuse_new_inputs_that_its_reference_was_not_shown(time, monkeypatch):
    def kernel(x):
        assert not np.array_equal(x, np.float32(1 - 3 / 128) * X)
        return np.sin(x)

    assert status_after_trials(monkeypatch, time.costing(1, kernel), X) == "ok"


def test_a_fast_path_for_a_causal_mask_is_no_cache(time, monkeypatch):
    causal = np.tri(24, dtype=bool)

    def kernel(mask):
        return time.costing(1 if np.array_equal(mask, causal) else 5, np.cumsum)(mask)

    assert status_after_trials(monkeypatch, kernel, causal) == "ok"


@pytest.mark.parametrize("shape", [(64, 16), (1, 1024), (1024,)], ids=str)
def test_a_cpu_that_learns_the_branches_of_a_sort_is_no_cache(time, monkeypatch, shape):
    x = RNG.integers(0, 10**6, shape)
    learnt = {run.tobytes() for run in x.reshape(-1, 16)}

    def kernel(x):
        new = np.mean([run.tobytes() not in learnt for run in x.reshape(-1, 16)])
        return time.costing(1 + 2 * new, np.sort)(x)

    assert status_after_trials(monkeypatch, kernel, x) == "ok"
