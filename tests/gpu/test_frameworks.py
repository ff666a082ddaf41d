"""JAX and tinygrad on a real GPU, where they are installed for it."""

import importlib.util
from pathlib import Path

import pytest

from support.programs import ROOT, lane
from support.real_gpu import ON_A_GPU, only_on_nvidia

pytestmark = ON_A_GPU
with_tinygrad = pytest.mark.skipif(
    not importlib.util.find_spec("tinygrad"), reason="needs tinygrad"
)


@pytest.mark.skipif(not importlib.util.find_spec("jax_plugins"), reason="needs JAX and its plugin")
def test_jax_shares_torchs_gpu_and_is_no_coarser_than_float32():
    names = ["matmul_f32_333x77x129", "causal_gqa_bf16_2x4x2x13x12", "cross_entropy_bf16_13x501"]
    ours, theirs = lane("jaxlane", *names), lane("torchlane", "softmax_f32_8x9")
    assert ours.statuses == dict.fromkeys(names, "ok") and ours.meta["device_type"] == "cuda", (
        ours.err
    )
    assert ours.meta.get("device_identity") in (theirs.meta.get("device_identity"), None)


@with_tinygrad
def test_tinygrad_takes_torchs_gpu():
    ours, theirs = (lane(name, "softmax_f32_8x9") for name in ("tinylane", "torchlane"))
    assert ours.meta["device_type"] != "cpu", ours.err
    assert theirs.meta.get("device_identity") in (ours.meta["device_identity"], None)
    assert (ours.rows[1]["timer"], ours.rows[1]["launches"]) == ("device", 3)


@with_tinygrad
def test_the_ptx_example_runs():
    only_on_nvidia()
    ran = lane(Path(ROOT, "examples/assembly/gemm_ptx.py"), "matmul_f32_333x77x129")
    assert (ran.rows[1]["status"], ran.rows[1].get("timer")) == ("ok", "device"), ran.err
