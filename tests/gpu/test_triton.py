"""`versus.check` on Triton kernels: on a GPU, or anywhere under TRITON_INTERPRET=1."""

import os

import pytest

import versus
from support.programs import ROOT, lane
from support.real_gpu import only_if_shared

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU"),
]


@triton.jit
def softmax_of_a_row(x, out, width, BLOCK: tl.constexpr, LOADS: tl.constexpr, STORES: tl.constexpr):
    """LOADS and STORES are the lengths that their masks let through."""
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, mask=column < LOADS, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), mask=column < STORES)


def check(rows, loads, stores):
    def kernel(x, out):
        softmax_of_a_row[(rows,)](x, out, 100, BLOCK=128, LOADS=loads, STORES=stores)

    def reference(x, out):
        out.copy_(x.softmax(1))

    args = [torch.randn(rows, 100, device=DEVICE) for _ in range(2)]
    return versus.check(kernel, reference, args, inplace=[1], seed=0)


def test_a_right_kernel_passes():
    assert check(16, loads=100, stores=100).probes


def test_an_unmasked_load_fails():
    with pytest.raises(versus.WrongResult, match="elements are wrong"):
        check(16, loads=128, stores=100)


def test_an_unmasked_store_fails():
    with pytest.raises(versus.WrongResult, match="112 bytes past its end"):
        check(1, loads=100, stores=128)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_the_example_is_tuned_and_then_timed():
    only_if_shared()
    names = ["softmax_bf16_5x100", "matmul_f32_333x77x129"]
    ran = lane(ROOT / "examples/triton_lane.py", *names)
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err
