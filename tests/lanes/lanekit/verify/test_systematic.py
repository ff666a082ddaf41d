"""In the block tiers, a gain or an offset fails, and rounding or truncation passes."""

import numpy as np
import pytest

from lanekit import decode, encode
from lanekit.judge.blocks import in_blocks
from lanekit.model.errors import WrongResult
from support.checking import spare_repeats
from support.coarse import FORMATS, at_every_step, at_the_ends, block_float
from support.in_process import verify
from support.right_kernels import PLAIN
from support.sizes import ODD
from versus import check

TINY = {1: ["1", "17"], 2: ["1x1", "3x2", "1x300"], 3: ["1", "2x3x1", "64x1x64"]}


def changed(function, change):
    return lambda *inputs: np.asarray(change(function(*inputs)), np.float32)


@pytest.mark.parametrize("seeds", [[0], pytest.param([1, 2, 3], marks=pytest.mark.full)], ids=str)
@pytest.mark.parametrize("kind", PLAIN)
def test_rounding_and_truncation_pass(kind, seeds):
    tiny = TINY[ODD[kind].count("x") + 1] if seeds != [0] else []
    for name, (tier, *_) in FORMATS.items():
        for size in (ODD[kind], *tiny):
            for seed in seeds:
                verify(f"{kind}_f32_{size}", at_the_ends(PLAIN[kind], name), seed, math=tier)


@pytest.mark.parametrize("name", ["lofi", "bf4 trunc"])
def test_so_does_a_chain_that_narrows_every_step(name):
    verify("ewchain_f32_1001", at_every_step(PLAIN["ewchain"], name), math=FORMATS[name][0])


@pytest.mark.parametrize("kind", PLAIN)
def test_a_gain_fails(kind):
    name = f"{kind}_f32_{ODD[kind]}"
    for gain in (0.5, 0.75, 1.25, 2):
        kernel = changed(PLAIN[kind], lambda y, gain=gain: gain * y)
        with pytest.raises(WrongResult):
            verify(name, kernel, math="bf4")
        if gain in (0.5, 2):  # its own rounding to bf4 does not hide these
            with pytest.raises(WrongResult):
                verify(name, at_the_ends(kernel, "bf4 round"), math="bf4")


def test_half_the_answer_is_named_as_a_gain():
    def half(a, b):
        return encode(decode(a, "bf16") @ decode(b, "bf16") / 2, "bf16")

    with pytest.raises(WrongResult, match=r"on average 0\.50 times what they should be.*--seed 0"):
        verify("matmul_bf16_64", half, math="bf4")


WRONG_PRODUCTS = {
    "offset": lambda a, b: a @ b + np.float32(0.2),
    "half of the terms": lambda a, b: a[:, ::2] @ b[::2],
    "half of the rows": lambda a, b: (a @ b) * (np.arange(len(a), dtype="f4") % 2)[:, None],
    "three quarters, rounded": lambda a, b: block_float(0.75 * (a @ b), 3, np.round),
}


@pytest.mark.parametrize("fault", WRONG_PRODUCTS)
def test_relatives_fail(fault):
    with pytest.raises(WrongResult):
        verify("matmul_f32_64", WRONG_PRODUCTS[fault], math="bf4")


@pytest.mark.parametrize("tier", ["lofi", "bf4"])
def test_equal_weights_are_no_softmax(tier):
    with pytest.raises(WrongResult):
        verify("softmax_f32_13x131", lambda x: np.full_like(x, 1 / 131), math=tier)
    with pytest.raises(WrongResult):
        verify("attention_f32_45x12", lambda q, kt, v: v * 0 + v.mean(0), math=tier)


def test_half_of_a_norms_rows_fail():
    kernel = changed(PLAIN["layernorm"], lambda y: y * (np.arange(64) < 32)[:, None])
    with pytest.raises(WrongResult):
        verify("layernorm_f32_64x64", at_the_ends(kernel, "bf4 round"), math="bf4")


def swiglu(a, b):
    return a * (1 + np.tanh(a / 2)) / 2 * b


def mean_square(a, b):
    return np.mean((a - b) * (a - b))


@pytest.mark.parametrize("reference", [np.matmul, swiglu, mean_square])
def test_a_users_operation_is_held_to_the_same(reference, monkeypatch):
    spare_repeats(monkeypatch)
    args = tuple(np.random.default_rng(0).standard_normal((2, 48, 48), np.float32))
    for name, (tier, *_) in FORMATS.items():
        check(at_the_ends(reference, name), reference, args, math=tier, seed=0)
    for change in (lambda y: y / 2, lambda y: y * 0.75, lambda y: y * 1.25, lambda y: y + 2):
        with pytest.raises(WrongResult):
            check(changed(reference, change), reference, args, math="bf4", seed=0)


def test_a_reference_that_is_itself_biased_in_its_own_dtype_passes():
    def stalls(x):  # in float16, a running total stops growing at 2,048 times its terms
        return np.abs(x).cumsum()[-9:]

    x = np.random.default_rng(0).standard_normal(20000).astype(np.float16)
    assert check(stalls, stalls, (x,), math="bf8", seed=0).probes


@pytest.mark.parametrize(("tier", "bits"), [("bf8", 7), ("bf4", 3)])
def test_probes_fit_the_blocks_exactly(tier, bits):
    x = np.exp(4 * np.random.default_rng(0).standard_normal((5, 77), np.float32)) - 1
    x[0, 3] = -np.inf
    held = in_blocks(x, tier)
    assert held.dtype == x.dtype and held[0, 3] == -np.inf
    assert np.array_equal(block_float(held, bits, np.round), held)
    assert np.all(in_blocks(x, tier, least=1) != 0)
