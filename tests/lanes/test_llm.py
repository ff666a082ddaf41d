"""The LLM suite's kinds, and the lanes that cover them."""

import numpy as np
import pytest

from lanekit import Lane, decode, encode, llm
from lanekit.kinds.catalogue import SUITES
from lanekit.kinds.registry import all_built_in, shipped_kinds
from lanekit.kinds.suites import matching
from lanekit.model.errors import WrongResult
from support.in_process import verify_lane
from support.programs import lane, need_module, need_python, run, write_lane
from support.sizes import ODD_LLM, odd_llm_workloads

DIGESTS = {
    "linear": "5103c85f4e97",
    "swiglu": "ee74418e2133",
    "rope": "8f897c291b3e",
    "add_rmsnorm": "3c5180e4a208",
    "rmsnorm_backward": "df6aa477f4c7",
    "causal_gqa": "f23175948917",
    "decode_attention": "0b7aaf279d55",
    "cross_entropy": "062ee16d4ecb",
    "w8a8_int8": "fbe7d6245358",
    "w8a8_fp8": "f5272aaa5aca",
    "w8a8_block": "439bef2b189d",
    "w4a16": "2f493e871a0d",
    "mxfp4": "63a0790c0e98",
    "quantise_int8": "a27b0846733b",
    "quantise_fp8": "e028a4a16316",
}


def test_a_kind_means_the_same_in_every_release():
    """Rows of two digests are never compared, so even a tidier reference is a break."""
    assert {name: kind.digest for name, kind in shipped_kinds().items()} == DIGESTS


@pytest.mark.full
def test_an_older_python_gives_the_same_digests():
    script = "from lanekit.kinds.registry import *; print({n: k.digest for n, k in shipped_kinds().items()})"
    no_arrays = (
        "from lanekit.model.lazy import np; np.ndarray = type('none', (), {})"  # it may lack NumPy
    )
    assert run(need_python("3.10"), "-c", f"{no_arrays}; {script}").out.strip() == str(DIGESTS)


@pytest.mark.parametrize("suite", ["llm", "llm-small"])
def test_a_suite_has_every_kind(suite):
    assert {all_built_in().resolve(name).kind for name in SUITES[suite]} == set(ODD_LLM)


def test_a_glob_that_matched_other_workloads_takes_no_llm_ones():
    assert matching("*x128*") == list(SUITES["matrices"]) and len(matching("rope_*")) == 2


def not_causal(q, k, v):
    return llm.attend(q, k, v, 0.0)


def heads_interleaved(q, k, v):
    return llm.attend(q, np.tile(k, (1, 2, 1, 1)), np.tile(v, (1, 2, 1, 1)), 0.0)


def no_mean_term(x, gamma, dy):
    return llm.inverse_rms(x) * dy * gamma, llm.rmsnorm_backward(x, gamma, dy)[1]


def unshifted(logits, labels):
    return np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        ("swiglu", lambda gate, up: llm.swiglu(up, gate)),
        ("rope", lambda q, k, cos, sin: llm.rope(q, k, cos, -sin, q.shape[-1])),
        (
            "add_rmsnorm",
            lambda x, residual, gamma: (llm.add_rmsnorm(x, residual, gamma)[0], x.copy()),
        ),
        ("rmsnorm_backward", no_mean_term),
        ("causal_gqa", not_causal),
        ("decode_attention", heads_interleaved),
        ("cross_entropy", unshifted),
    ],
)
def test_a_usual_mistake_is_refused(kind, wrong):
    mine = Lane("test")
    mine.kernel(kind)(wrong)
    with pytest.raises(WrongResult, match="elements are wrong"):
        verify_lane(mine, f"{kind}_f32_{ODD_LLM[kind]}")


def test_a_users_kind_takes_the_place_of_a_shipped_one():
    body = """
        @kind(size="N", inputs={"x": "N"})
        def linear(x): return 2 * x
        lane.kernel("linear")(lambda x: x + x)
    """
    assert lane(write_lane(body), "linear_f32_9").statuses == {"linear_f32_9": "ok"}


@pytest.mark.full
@pytest.mark.parametrize("name", ["torchlane", "tinylane", "jaxlane"])
def test_a_lane_covers_every_kind(name):
    if name == "jaxlane":
        need_module("jax")
    names = [*odd_llm_workloads("f32"), *odd_llm_workloads("bf16")]
    ran = lane(name, "--device", "cpu", *names)
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err


def test_a_fault_in_ropes_slowest_frequencies_is_found_in_bf16():
    def kernel(*stored):
        q, k, cos, sin = (decode(own, "bf16") for own in stored)
        sin[:, 63::64] = 0
        return [encode(own, "bf16") for own in llm.rope(q, k, cos, sin, 128)]

    mine = Lane("test")
    mine.kernel("rope", dtypes=["bf16"])(kernel)
    with pytest.raises(WrongResult, match="own probe"):
        verify_lane(mine, "rope_bf16_1x1x16x128")
