"""torch's lanes on a real GPU."""

import pytest

from support.problems import write_problem
from support.programs import lane, write_lane
from support.real_gpu import ON_A_GPU, only_on_nvidia, torch
from support.sizes import odd_llm_workloads, odd_workloads
from support.traces import ranges_in

pytestmark = ON_A_GPU
TORCH = 'import torch\nlane = Lane("x", "torch")'


@pytest.mark.parametrize(("dtype", "mode"), [("f32", "eager"), ("f16", "graph")])
def test_torch_passes_with_device_times(dtype, mode):
    names = odd_workloads(dtype)[:: 1 if dtype == "f32" else 4]
    ran = lane("torchlane", *names, "--mode", mode)
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err
    assert ran.meta["device_type"] == "cuda" and ran.meta["timer_floor_ns"]
    if "cuda" in ran.meta["versions"]:
        assert ran.meta["driver"] and ran.meta["device_identity"] and ran.rows[1]["clock_mhz"]
    assert ran.timers == {"device"}


@pytest.mark.skipif(torch.__version__ < "2.9", reason="needs torch 2.9")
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
    if torch.cuda.get_device_capability() < (8, 0):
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


def test_torch_passes_a_problem_and_the_llm_kinds():
    lacks = ("causal_gqa", "decode_attention") if torch.__version__ < "2.5" else ()
    names = [name for name in odd_llm_workloads("bf16") if not name.startswith(lacks)]
    ran = lane("torchlane", *names, write_problem("problem.py"))
    assert ran.statuses == dict.fromkeys([*names, "problem"], "ok"), ran.err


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
    assert right["status"] == "ok" and right["peak_bytes"] == (None if mode == "graph" else 396)
