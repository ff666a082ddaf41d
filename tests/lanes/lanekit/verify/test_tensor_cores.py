"""3×TF32 on truncating tensor cores is float32, and plain TF32 is not."""

from functools import partial

import numpy as np
import pytest

from lanekit.model.errors import WrongResult
from support.checking import passes, refusal, spare_repeats
from support.in_process import verify
from support.right_kernels import PLAIN
from support.tensor_cores import GPUS, KERNELS, product
from support.wrong_kernels import with_mantissa

SMALL = [
    "matmul_f32_1", "matmul_f32_200x1x200", "matmul_f32_200x3x200", "matmul_f32_32x4096x32",
    "matmul_f32_1x40000x2", "dense_f32_99x1x99", "dense_f32_16x4096x16", "dense_f32_1x20000x1",
    "attention_f32_5x3", "attention_f32_512x8", "attention_f32_32x256",
]  # fmt: skip
LARGE = ["matmul_f32_256x4096x256", "dense_f32_256x1024x256", "attention_f32_4096x2"]
NAMES = [*SMALL, *(pytest.param(name, marks=pytest.mark.full) for name in LARGE)]


def kernel_for(name, gpu="H100", passes=3):
    return partial(KERNELS[name.split("_")[0]], gpu=gpu, passes=passes)


def test_the_model_cuts_off_where_float32_would_round_up():
    a, b = np.float32([[1, 1]]), np.float32([[1], [3 * 2.0**-25]])
    assert (a @ b > 1, product(a, b, gpu="H100") == 1) == (True, True)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", NAMES)
def test_three_passes_are_f32(name, gpu):
    assert verify(name, kernel_for(name, gpu))["math"] == "f32"


@pytest.mark.parametrize("name", NAMES)
def test_one_pass_is_tf32(name):
    with pytest.raises(WrongResult, match="declares math f32 and would pass as tf32"):
        verify(name, kernel_for(name, "A100", passes=1))


@pytest.mark.parametrize("kernel", [
    lambda a, b: with_mantissa(a, 15) @ b, lambda a, b: a @ with_mantissa(b, 15)
])  # fmt: skip
def test_a_long_sum_hides_no_narrowed_factor(kernel):
    with pytest.raises(WrongResult, match="rows with a single term"):
        verify("matmul_f32_4x65536x16", kernel)


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("matmul", [(16, 3), (3, 16)]),
        ("matmul", [(8, 4096), (4096, 16)]),
        ("attention", [(8, 16), (16, 4096), (4096, 16)]),
    ],
)
def test_an_automatic_bound_tells_them_apart_too(kind, shapes, draw, monkeypatch):
    spare_repeats(monkeypatch)
    args = [getattr(np.random.default_rng(0), draw)(shape, "f4") for shape in shapes]
    assert all(passes(kernel_for(kind, gpu), PLAIN[kind], args) for gpu in GPUS)
    assert "wrong" in refusal(kernel_for(kind, passes=1), PLAIN[kind], args)


def narrow_weights(q, kt, v):
    scores = q @ kt * np.float32(q.shape[1] ** -0.5)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return with_mantissa(weights, 10) @ v / weights.sum(1, keepdims=True)


def without_terms(place):
    def kernel(a, b, bias):
        return np.tanh(np.delete(a, place, 1) @ np.delete(b, place, 0) + bias)

    return kernel


HIDDEN = {
    "weights": ("attention_f32_2048x64", narrow_weights),
    "queries": ("attention_f32_256x256", lambda q, *rest: PLAIN["attention"](with_mantissa(q, 12), *rest)),
    "keys": ("attention_f32_256x256", lambda q, kt, v: PLAIN["attention"](q, with_mantissa(kt, 12), v)),
    "tail": ("matmul_f32_16x4096x16", lambda a, b: a[:, :-8] @ b[:-8] + with_mantissa(a[:, -8:], 10) @ b[-8:]),
    "last term": ("dense_f32_4x262144x4", without_terms(-1)),
    "inner term": ("dense_f32_4x262144x4", without_terms(99999)),
}  # fmt: skip


@pytest.mark.full
@pytest.mark.parametrize("fault", HIDDEN)
def test_the_allowance_for_truncation_hides_no_shortcut(fault):
    with pytest.raises(WrongResult, match="wrong" if "term" in fault else "would pass as tf32"):
        verify(*HIDDEN[fault])
