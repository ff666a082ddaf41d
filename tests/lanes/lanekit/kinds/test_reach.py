"""Probes reach the values that break real kernels, and stop where right ones would."""

from functools import partial

import numpy as np
import pytest

from lanekit.model.errors import WrongResult
from support import right_kernels as right
from support.in_process import verify
from support.narrow_kernels import NARROW, OVERFLOWING, half
from support.right_kernels import PLAIN, F
from support.shapes import in_dtype
from support.sizes import ODD

LOWEST = np.finfo(F).min
ONLINE = {"softmax": right.softmax_online, "attention": right.attention_online}


def flags_of(fields):
    return [flag["name"] for flag in fields.get("flags", [])]


def through_f16(kernel):
    return lambda *inputs: kernel(*map(half, inputs))


@pytest.mark.parametrize(
    ("name", "fault"), [(name, fault) for name in OVERFLOWING for fault in OVERFLOWING[name]]
)
def test_a_value_that_overflows_f16_fails(name, fault):
    for seed in range(3):
        with pytest.raises(WrongResult, match=r"on (?!the timed inputs)"):
            verify(name, in_dtype(OVERFLOWING[name][fault], "f16"), seed)


@pytest.mark.parametrize(
    ("dtype", "kind", "name"),
    [(d, kind, name) for d in NARROW for kind in NARROW[d] for name in NARROW[d][kind]],
)
def test_rounding_every_step_passes(dtype, kind, name):
    kernel = in_dtype(NARROW[dtype][kind][name], dtype)
    assert verify(f"{kind}_{dtype}_{ODD[kind]}", kernel)["math"] == dtype


@pytest.mark.parametrize("kind", [kind for kind in PLAIN if kind != "ewchain"])  # tanh(inf) is 1
def test_narrowing_to_f16_passes_only_as_that_tier(kind):
    name, kernel = f"{kind}_f32_{ODD[kind]}", through_f16(PLAIN[kind])
    assert verify(name, kernel, math="f16")["math"] == "f16"
    with pytest.raises(WrongResult, match="would pass as f16"):
        verify(name, kernel)
    with pytest.raises(WrongResult):
        verify(f"{kind}_bf16_{ODD[kind]}", in_dtype(kernel, "bf16"))


@pytest.mark.parametrize(
    ("dtype", "start"),
    [
        *((dtype, start) for dtype in ("f32", "bf16") for start in (-1e4, -65504, -1e9, -1e30)),
        ("f16", -1e4),
        ("f16", -5e4),
    ],
)
@pytest.mark.parametrize("kind", ONLINE)
def test_a_maximum_that_starts_too_high_fails(kind, dtype, start):
    kernel = partial(ONLINE[kind], start=start)
    for faulty in (kernel, lambda *inputs: np.nan_to_num(kernel(*inputs))):
        with pytest.raises(WrongResult, match="very low"):
            verify(f"{kind}_{dtype}_{ODD[kind]}", in_dtype(faulty, dtype))


@pytest.mark.parametrize(("dtype", "start"), [("f32", LOWEST), ("bf16", LOWEST), ("f16", -65504)])
@pytest.mark.parametrize("kind", ONLINE)
def test_a_maximum_may_start_at_the_lowest_finite_value(kind, dtype, start):
    kernel = in_dtype(partial(ONLINE[kind], start=start), dtype)
    assert flags_of(verify(f"{kind}_{dtype}_{ODD[kind]}", kernel)) == []


@pytest.mark.parametrize("name", ["softmax_f32_1x300007", "softmax_f32_600x600"])
def test_clamped_logits_fail_in_few_rows_and_in_many(name):
    with pytest.raises(WrongResult, match="very low"):
        verify(name, lambda x: right.softmax(np.maximum(x, F(-1e30))))


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
@pytest.mark.parametrize(
    "kernel",
    [
        right.softmax_online,
        lambda x: right.softmax_online(x[:, ::-1])[:, ::-1],
        lambda x: right.softmax(np.where(np.isinf(x), F(-9), x)),
    ],
    ids=["masks first", "masks last", "masks that leak"],
)
def test_a_softmax_that_cannot_take_masks_is_flagged_and_passes(kernel, dtype):
    fields = verify(f"softmax_{dtype}_2x9", in_dtype(kernel, dtype))
    assert (flags_of(fields), fields["nan_count"]) == (["no-masks"], 0)
    assert flags_of(verify(f"softmax_{dtype}_2x9", in_dtype(right.softmax, dtype))) == []
