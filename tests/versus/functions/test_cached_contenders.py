"""A cache of answers gets no time, whatever its inputs are, and a right function is not harmed."""

import numpy as np
import pytest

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
    "integers": (np.cumsum, RNG.integers(0, 999, (20, 30))),
    "a mask": (np.cumsum, RNG.random((20, 30)) < 0.5),
    "short rows of shares": (np.sqrt, RNG.dirichlet(np.ones(2), 40).astype(np.float32)),
    "short rows of codes": (lambda x: x / 64, RNG.integers(-127, 128, (40, 8), np.int8)),
    "an asserted norm": (cosines, UNIT_ROWS),
    "an asserted range": (angles, 1.1 + np.abs(X)),
    "an asserted pattern": (lengths, np.arange(30) < RNG.integers(1, 30, (20, 1))),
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


def test_a_right_function_gets_only_what_it_asserts_when_new_inputs_seem_slow(time, monkeypatch):
    monkeypatch.setattr("lanekit.verify.verifier.may_be_cached", lambda *_: True)
    result = compare({"right": time.costing(1, cosines)}, (UNIT_ROWS,), seed=0, time_limit=0.01)
    assert result["right"].status == "ok"
