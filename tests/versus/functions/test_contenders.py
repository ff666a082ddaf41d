"""Contenders that prepare their arguments, on a clock that only they move."""

import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support.accelerator import accelerator
from support.checking import passes, refusal
from support.contenders import RNG, W, X, linear, race, rounded, rows_of, transposed
from support.programs import need_module
from versus import Contender, check, compare

pytestmark = pytest.mark.usefixtures("seeded")


def test_prepare_is_not_timed_and_only_an_own_reference_gives_a_loss(time):
    result = race(
        time,
        packed=Contender(time.costing(10, np.matmul), prepare=time.costing(70, transposed)),
        coarse=Contender(
            time.costing(5, linear), prepare=time.costing(70, rounded), reference=linear
        ),
    )
    assert [x.ratio for x in result.values()][1:] == pytest.approx([0.5, 0.25], rel=0.01)
    exact = linear(X.astype(float), W)
    loss = np.linalg.norm(linear(*rounded(X, W)) - exact) / np.linalg.norm(exact)
    assert [x.loss for x in result.values()] == [None, None, pytest.approx(loss)]
    timed = [row for row in rows_of(result) if "median_ns" in row]
    assert {row["system"] for row in timed if "loss" in row} == {"coarse"}
    assert max(row["first_call_ns"] for row in timed) < 21e6
    assert {row["moved_bytes"] for row in timed} == {0} and "B/s" not in str(result)
    with pytest.raises(AssertionError, match=r"takes 0.25"):  # it has to measure again
        result.assert_not_slower("coarse", percent=-75.001, time_limit=0.01)
    assert result["coarse"].loss == pytest.approx(loss)


def test_it_is_named_after_its_function_and_can_be_the_baseline(time):
    packed, plain = (
        Contender(time.costing(20, np.matmul), prepare=transposed),
        time.costing(40, linear),
    )
    for contenders in ([[packed, plain]], [packed, plain]):
        result = compare(*contenders, (X, W), reference=linear, time_limit=0.01)
        assert list(result) == ["kernel", "kernel 2"]
        assert result["kernel 2"].ratio == pytest.approx(2, rel=0.01)
    with pytest.raises(
        ValueError, match=r"baseline kernel has its own `prepare`.*Pass `reference`"
    ):
        compare(packed, plain, (X, W))


def test_every_probe_goes_through_prepare():
    assert passes(Contender(np.matmul, prepare=transposed), linear, (X, W), cases=[(X[:1], W[:3])])
    stale = Contender(np.matmul, prepare=lambda x, w: transposed(x, W))
    assert "right on the given inputs" in refusal(stale, linear, (X, W))
    short = Contender(np.matmul, prepare=lambda x, w: transposed(x[:4], w))
    assert "cases[0]" in refusal(short, linear, (X, W), cases=[(np.vstack([X, X]), W)])


def test_prepare_may_give_one_array_other_values_or_another_framework():
    assert passes(Contender(torch.sin, prepare=torch.from_numpy), np.sin, (X,))
    grouped = Contender(
        lambda x, parts, size: sum(x[:, i * size : (i + 1) * size] @ w.T for i, w in parts.items()),
        prepare=lambda x, w: (x, dict(enumerate(np.split(w, 2, 1))), 8),
    )
    assert passes(grouped, linear, (X, W))


def test_prepared_arrays_may_change_their_shape_with_the_values():
    def sparse(x):
        return np.flatnonzero(x), x[x != 0]

    def kernel(at, values):
        y = np.zeros(X.size, np.float32)
        y[at] = 2 * values
        return y.reshape(X.shape)

    assert passes(Contender(kernel, prepare=sparse), lambda x: 2 * x + 0, (X,))


def test_an_argument_with_gaps_reaches_prepare_with_them():
    def kernel(x):
        assert x.is_contiguous()
        return x * 2

    contender = Contender(kernel, prepare=torch.Tensor.contiguous)
    assert not check(contender, lambda x: x * 2, (torch.randn(4, 8)[:, ::2],)).flags


@pytest.mark.parametrize("reference", [None, lambda x, w: x @ w.T / 2])
def test_prepare_that_writes_harms_nobody(time, reference):
    def doubled(x, w):
        w *= 2
        return x, w

    before = W.copy()
    kernel = time.costing(20, lambda x, w: x @ w.T / 2)
    result = race(time, mine=Contender(kernel, prepare=doubled, reference=reference))
    assert [x.status for x in result.values()] == ["ok", "ok"] and (before == W).all()


@pytest.mark.parametrize("reference", [None, linear])
def test_an_error_in_prepare_is_its_contenders(time, reference):
    broken = Contender(linear, prepare=lambda x, w: x.missing, reference=reference)
    silent = Contender(linear, prepare=lambda x, w: None, reference=reference)
    result = race(time, broken=broken, silent=silent)
    assert [x.status for x in result.values()] == ["ok", "error", "error"]
    assert result["broken"].note.startswith("`prepare` raised AttributeError")
    assert "`prepare` returned None" in result["silent"].note
    assert compare([broken], (X, W), reference=linear)["linear"].status == "error"
    with pytest.raises(Exception, match="`prepare` raised AttributeError"):
        check(broken, linear, (X, W))


@pytest.mark.parametrize("reference", [None, np.matmul])
def test_prepared_arrays_are_protected(reference):
    def beyond(w):
        return np.lib.stride_tricks.as_strided(w.reshape(-1), (w.size + 1,))[-1:]

    def writes(x, w):
        y = x @ w
        w[0, 0] += 1
        return y

    def strays(x, w):
        beyond(w)[...] = 0
        return x @ w

    def reads(x, w):
        return x @ w + 0 * beyond(w)

    calls = itertools.count()
    faults = {
        writes: "changed its input",
        strays: "wrote outside",
        reads: "read out of bounds",
    }
    for kernel, fault in faults.items():
        said = refusal(Contender(kernel, prepare=transposed, reference=reference), linear, (X, W))
        assert fault in said and "args[1]" in said and "inplace" not in said
    late = Contender(
        lambda x, w: x @ w * (next(calls) != 1), prepare=transposed, reference=reference
    )
    assert "wrong" in refusal(late, linear, (X, W))


@pytest.mark.parametrize("reference", [None, np.matmul])
def test_caches_and_writes_during_timing_are_blamed_on_their_contender(time, reference):
    seen, calls = {}, itertools.count()

    def cached(x, w):
        if (key := x.tobytes() + w.tobytes()) not in seen:
            seen[key] = time.costing(50, np.matmul)(x, w)
        return seen[key].copy()

    def writes_late(x, w):
        w[0, 0] += next(calls) >= 120
        return x @ w

    kernels = {"right": np.matmul, "cached": cached, "writes": writes_late}
    result = race(
        time,
        **{
            name: Contender(time.costing(2, f), prepare=transposed, reference=reference)
            for name, f in kernels.items()
        },
    )
    assert [x.status for x in result.values()] == ["ok", "ok", "failed", "failed"]
    assert "cache of answers" in result["cached"].note and "args[1]" in result["writes"].note
    assert result["cached"].loss is None


def test_equal_arguments_are_timed_in_the_same_memory(time):
    addresses = {}

    def noting(name, function):
        def kernel(x, w):
            addresses.setdefault(name, Counter())[x.ctypes.data, w.ctypes.data] += 1
            return function(x, w)

        return time.costing(20, kernel)

    result = race(
        time,
        plain=noting("plain", linear),
        coarse=Contender(noting("coarse", linear), math="tf32", fixed=[1]),
        a=Contender(noting("a", np.matmul), prepare=transposed),
        b=Contender(noting("b", np.matmul), prepare=transposed),
        c=Contender(noting("c", np.matmul), prepare=transposed, reference=np.matmul),
    )
    assert {x.status for x in result.values()} == {"ok"}
    plain, coarse, a, b, c = (addresses[name].most_common(1)[0][0] for name in result)
    assert plain == coarse and a == b == c and a[0] == plain[0] != X.ctypes.data
    tiers = {row["system"]: row["math"] for row in rows_of(result) if "median_ns" in row}
    assert (tiers["plain"], tiers["coarse"]) == ("f32", "tf32")


def test_prepare_may_be_random_or_keep_state(time):
    def shuffled(x, w):
        order = RNG.permutation(16)
        return x[:, order], w[:, order]

    state = SimpleNamespace(w=None)

    def load(x, w):
        state.w = w
        return x

    result = race(
        time,
        random=Contender(time.costing(20, linear), prepare=shuffled),
        stateful=Contender(time.costing(20, lambda x: linear(x, state.w)), prepare=load),
    )
    assert [x.note for x in result.values()] == [""] * 3


def test_an_answer_from_prepare_is_not_spoiled_by_poison(time):
    held = Contender(
        time.costing(20, lambda box: box.y[:]), prepare=lambda x, w: SimpleNamespace(y=linear(x, w))
    )
    result = race(time, held=held, given=Contender(time.costing(20, lambda y: y), prepare=linear))
    assert [x.note for x in result.values()] == [""] * 3


def test_canonical_takes_results_of_another_framework():
    contender = Contender(lambda x: x[:, ::-1] * 2, prepare=torch.Tensor.numpy)
    args, canonical = (torch.tensor(X),), lambda y: y.sort().values
    assert passes(contender, lambda x: x * 2, args, canonical=canonical)


@pytest.mark.parametrize("reference", [None, torch.matmul])
def test_arguments_may_stay_on_an_accelerator(time, reference):
    def contender(kernel):
        return Contender(
            time.costing(20, kernel),
            prepare=lambda x, w: (x, w.T.contiguous()),
            reference=reference,
        )

    with accelerator(least_resident=2):
        args = torch.randn(4, 16), torch.randn(6, 16)
        right, wrong = contender(torch.matmul), contender(lambda x, w: x @ w.abs())
        result = race(time, args, right=right, wrong=wrong)
    assert [x.status for x in result.values()] == ["ok", "ok", "failed"]
    assert result["right"].loss == (pytest.approx(0, abs=1e-6) if reference else None)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:no-subnormals")
def test_jax_arrays_are_prepared_too():
    need_module("jax")
    import jax.numpy as jnp

    args = jnp.asarray(X), jnp.asarray(W)
    assert passes(Contender(jnp.matmul, prepare=lambda x, w: (x, w.T)), linear, args)
    assert passes(Contender(linear, prepare=lambda *both: map(jnp.asarray, both)), linear, (X, W))
    assert "wrong" in refusal(Contender(jnp.matmul, prepare=lambda x, w: (x, W.T)), linear, args)


def test_prepare_follows_a_modules_weights():
    module = torch.nn.Linear(16, 6, bias=False)
    contender = Contender(torch.matmul, prepare=lambda x: (x, module.weight.T.contiguous()))
    assert "weights" in check(contender, module, (torch.tensor(X),), seed=0).varied
