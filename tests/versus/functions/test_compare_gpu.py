"""`compare` on the made-up GPU, by its simulated clock."""

import json
import sys

import pytest

from support.gpus import torch_cuda
from support.programs import run

SCRIPT = """
import importlib, json, torch, versus
from lanekit.devices.torch.cuda_timer import graphed
from lanekit.host.clock import Clock
from versus.functions import benchmark

gpu = torch.cuda.synchronize.__self__

def wait(seconds):
    gpu.host_ns += int(seconds * 1e9)

def now_ns():
    gpu.host_ns += 1
    return gpu.host_ns

importlib.import_module("versus.functions.compare")._CLOCK = Clock(now_ns, wait)
benchmark._ROUND_BUDGET_S, benchmark._WARM_UP_BUDGET_S = 0.008, 0.01
torch.cuda.set_device(0)
torch.manual_seed(0)
x = torch.rand(64)

def one(x): return x + x
def two(x): return (x + x).mul_(1)
def waits(x): return torch.cuda.synchronize() or x + x
def on_the_host(x): return wait(0.002) or x + x
def on_a_stream(x):
    with torch.cuda.stream(torch.cuda.Stream()):
        return x + x

class Foreign:
    def __init__(self, x): self.values = (x + x).numpy()
    def __array__(self, *_, **__): return self.values

static = torch.zeros(64)
replay = graphed(torch.cuda, lambda x: (x + x).mul_(1), (static,))
def graph(x):
    with torch._C._DisableTorchDispatch():  # as if the graph did that too
        static.copy_(x)
    gpu.enqueue(20_000)
    return replay()

def compared(*contenders, **keywords):
    result = versus.compare(contenders, (x,), reference=one, seed=0, **keywords)
    try:
        decided = result.assert_not_slower(list(result)[1], 1000)
    except (AssertionError, ValueError) as error:
        decided = str(error)
    entries = {name: vars(entry) for name, entry in result.items()}
    result.save("rows.jsonl")
    saved = versus.load("rows.jsonl").report().metric
    text = " ".join(str(result).split())
    return {**entries, "metric": result.metric, "text": text, "decided": decided, "saved": saved}

print(json.dumps({
    "usual": compared(two, graph),
    "cold": compared(one, two, cache="cold"),
    "latency": compared(two, graph, metric="latency"),
    "forced": compared(one, waits, two, metric="kernel"),
    **{f.__name__: compared(one, f) for f in (waits, on_the_host, on_a_stream, Foreign)},
    "history": torch._C._cuda_isHistoryEnabled(),
}))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("gpu"))
        (folder / "compared.py").write_text(SCRIPT)
        return json.loads(run(sys.executable, "compared.py", env=torch_cuda()).out)


def test_it_ranks_by_device_time_and_says_so(found):
    usual = found["usual"]
    assert usual["metric"] == usual["saved"] == "kernel_ns" and usual["decided"] is None
    assert usual["two"]["median_ns"] < 50_000 and usual["graph"]["verdict"] == "slower"
    assert "Ranked by the GPU's own time, without launching, and with a warm cache" in usual["text"]
    assert "By latency, which includes launching, graph is fastest." in usual["text"]


def test_it_takes_another_metric(found):
    assert found["latency"]["graph"]["verdict"] == "faster"
    assert found["latency"]["metric"] == "latency_ns" and "Ranked" not in found["latency"]["text"]


def test_a_cold_cache_is_evicted_before_each_sample(found):
    assert found["cold"]["one"]["median_ns"] == 30_500 and "a cold cache" in found["cold"]["text"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("waits", "waits for the GPU, or works outside"),
        ("on_a_stream", "waits for the GPU, or works outside"),
        ("Foreign", "waits for the GPU, or works outside"),
        ("on_the_host", "keeps the GPU waiting for the host for 2.40 ms"),
    ],
)
def test_work_that_the_gpus_timer_misses_puts_all_on_latency(found, name, cause):
    result = found[name]
    assert result["metric"] == "latency_ns" and result[name]["ratio"]
    assert result["one"]["median_ns"] > 400_000
    assert f"not by the GPU's own time, because {name} {cause}" in result["text"]


def test_a_wall_time_gets_no_ratio_to_a_device_time_and_leaves_its_rivals_theirs(found):
    forced = found["forced"]
    assert forced["waits"]["ratio"] is None and forced["two"]["verdict"] == "slower"
    assert forced["two"]["median_ns"] < 50_000
    assert "only one of waits and the baseline has a device time" in forced["decided"]


def test_the_allocator_gives_a_peak_except_for_a_graph(found):
    peaks = [found["usual"][name]["peak_bytes"] for name in ("two", "graph")]
    assert peaks == [256, None] and not found["history"]
