"""On a real GPU. These need torch, NumPy and pytest. Those that need more skip without it."""

import importlib.util
from pathlib import Path

import pytest

import versus
from lanekit.model.resident import FALLBACK_BYTES
from support.problems import write_problem
from support.programs import ROOT, lane, write_lane
from support.sizes import odd_llm_workloads, odd_workloads
from support.traces import ranges_in
from support.verdicts import verdict

pytestmark = pytest.mark.gpu
TORCH = 'import torch\nlane = Lane("x", "torch")'
with_tinygrad = pytest.mark.skipif(
    not importlib.util.find_spec("tinygrad"), reason="needs tinygrad"
)


@pytest.fixture(scope="module", autouse=True)
def _cuda():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA or ROCm GPU")


def only_on_nvidia():
    if pytest.importorskip("torch").version.hip:
        pytest.skip("needs an NVIDIA GPU")


@pytest.mark.parametrize(("dtype", "mode"), [("f32", "eager"), ("f16", "graph")])
def test_torch_passes_with_device_times(dtype, mode):
    names = odd_workloads(dtype)[:: 1 if dtype == "f32" else 4]
    ran = lane("torchlane", *names, "--mode", mode)
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err
    assert ran.meta["device_type"] == "cuda" and ran.meta["timer_floor_ns"]
    if "cuda" in ran.meta["versions"]:
        assert ran.meta["driver"] and ran.meta["device_identity"] and ran.rows[1]["clock_mhz"]
    assert {row["timer"] for row in ran.by_workload("kernel_ns").values()} == {"device"}


def test_the_quantised_kernels_pass_where_this_gpu_has_them():
    statuses = (ran := lane("torchlane", "quantised-small")).statuses
    assert set(statuses.values()) <= {"ok", "unsupported"}, ran.err
    assert statuses["w8a8_int8_bf16_1x1024x1024"] == "ok", ran.err


def test_training_transfers_cold_cache_and_trace():
    names = ["ppo_f32_256", "upload_f32_1m", "download_f32_1m"]
    ran = lane("torchlane", *names, "--cache", "cold", "--trace", "t.json")
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err
    assert {"kernel", "copy"} <= {e["cat"] for e in ranges_in("t.json") if e["track"] == "cuda:0"}


def test_silent_tf32_fails_and_declared_tf32_passes():
    only_on_nvidia()
    if pytest.importorskip("torch").cuda.get_device_capability() < (8, 0):
        pytest.skip("needs TF32 hardware")
    body = 'lane.kernel("matmul", math="f32")(lambda a, b: a @ b)'
    ran = lane(write_lane(body, head=TORCH), "matmul_f32_1024", "--math", "tf32")
    assert "would pass as tf32" in ran.rows[1]["note"]
    assert lane("torchlane", "matmul_f32_1024", "matmul_bf16_4096", "--math", "tf32").status == 0


def test_work_on_a_side_stream_is_inside_the_latency():
    body = """
        @lane.setup("matmul")
        def matmul(job):
            side = torch.cuda.Stream()
            def call(a, b, out):
                with torch.cuda.stream(side):
                    torch.mm(a, b, out=out)
            return Kernel(call, out=True)
    """
    kernel, latency, dispatch, _ = lane(write_lane(body, head=TORCH), "matmul_f32_4096").rows[1:]
    assert latency["median_ns"] > 5 * dispatch["median_ns"]
    assert kernel["timer"] == "wall"


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_check_tells_a_right_function_from_a_wrong_one(dtype, backward):
    torch = pytest.importorskip("torch")

    def reference(x, eps=1e-5):
        return x * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt().to(x.dtype)

    def fused(x):
        return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-5)

    args = (torch.randn(64, 4096, device="cuda", dtype=getattr(torch, dtype)),)
    assert versus.check(fused, reference, args, backward=backward).probes
    with pytest.raises(versus.WrongResult):
        versus.check(lambda x: reference(x, 1e-3), reference, args, backward=backward)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("add and rmsnorm", "bfloat16"),
        ("causal attention", "float16"),
        ("cross-entropy", "float32"),
        ("router", "float32"),
        ("int8 quantisation", "bfloat16"),
        ("rmsnorm backward", "float32"),
    ],
)
def test_judging_on_the_gpu_agrees_with_judging_on_the_host(name, dtype, monkeypatch):
    torch = pytest.importorskip("torch")
    from lanekit.devices.torch.arrays import TorchArrays
    from support.mutants import on_floats
    from support.operations import OPERATIONS, arguments

    operation = OPERATIONS[name]
    args = [x.cuda() for x in arguments(operation, getattr(torch, dtype), 0)]

    def scaled(*args):
        return on_floats(operation.other(*args), lambda y: y * 1.1)

    def verdicts():
        with torch.device("cuda"):
            kernels = operation.other, scaled
            return [verdict(k, operation.steps, args, **operation.keywords) for k in kernels]

    FALLBACK_BYTES.clear()
    monkeypatch.setattr("versus.functions.check._REPEATS_S", 0)
    monkeypatch.setattr(TorchArrays, "least_resident", 2)
    right, wrong = on_the_gpu = verdicts()
    assert right[0] and not wrong[0] and not FALLBACK_BYTES
    monkeypatch.setattr(TorchArrays, "free_bytes", lambda *_: 0)
    assert verdicts() == on_the_gpu


def test_compare_waits_for_the_gpu():
    torch = pytest.importorskip("torch")
    pytest.importorskip("jsonschema_rs")
    contenders = {"once": lambda x: x @ x, "twice": lambda x: (x @ x, x @ x)[1]}
    result = versus.compare(contenders, (torch.randn(4096, 4096, device="cuda"),))
    # No GPU reaches 1e15 flops a second in float32.
    assert result["once"].median_ns > 2 * 4096**3 / 1e6 and result["twice"].verdict == "slower"


def test_torch_passes_a_problem_and_the_llm_kinds():
    names = odd_llm_workloads("bf16")
    ran = lane("torchlane", *names, write_problem("problem.py"))
    assert ran.statuses == dict.fromkeys([*names, "problem"], "ok"), ran.err


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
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


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_write_past_a_cuda_tensor_fails(mode):
    body = """
        class Memory:
            def __init__(self, address, count):
                self.__cuda_array_interface__ = {
                    "shape": (count,), "typestr": "<f4", "data": (address, False), "version": 2
                }

        known = {}

        @lane.kernel("copy", out=True)
        def copy(x, out):
            assert (out.data_ptr() % 512, out.storage_offset()) == (0, 0)
            if (key := (out.data_ptr(), len(out))) not in known:  # not while a graph is captured
                known[key] = torch.as_tensor(Memory(out.data_ptr(), 99), device="cuda")
            known[key].zero_()
            out.copy_(x)
    """
    ran = lane(write_lane(body, head=TORCH), "copy_f32_98", "copy_f32_99", "--mode", mode)
    wrong, right = ran.by_workload().values()
    assert "wrote outside 'out', up to 4 bytes past its end" in wrong["note"], ran.err
    assert right["status"] == "ok" and right["peak_memory_bytes"] < 1 << 17
