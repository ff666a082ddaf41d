"""`kernel_ns` is device time without launch gaps. The GPUs are made up, as are their clocks."""

import sys
from pathlib import Path

import pytest

from lanekit.devices.tinygrad.cuda_stream import GATE
from support.gpus import driver, torch_cuda
from support.programs import ROOT, lane, need, run, write_lane

PTX = ROOT / "examples/assembly/gemm_ptx.py"
EVENT_NS = 500


def kernel_times(ran):
    rows = ran.by_workload("kernel_ns").values()
    assert set(ran.statuses.values()) == {"ok"}, ran.err
    return [row["median_ns"] - EVENT_NS if row["timer"] == "device" else "wall" for row in rows]


@pytest.mark.parametrize(
    ("arguments", "times"),
    [
        (["copy_f32_9"], [120_000]),
        pytest.param(
            ["reduce_f32_9", "copy_f32_9", "--mode", "graph"],
            [10_000, 120_000],
            marks=pytest.mark.full,
        ),
        pytest.param(["reduce_f32_9", "--cache", "cold"], [30_000], marks=pytest.mark.full),
    ],
)
def test_torch_counts_only_its_kernels(arguments, times):
    """A kernel takes 10 µs, or 30 out of cache. Here it is 400 µs to the next launch."""
    body = """
        lane.kernel("reduce")(lambda x: x.sum())

        @lane.kernel("copy", out=True)
        def copy(x, out):
            for _ in range(12):
                out.copy_(x)
    """
    ran = lane(write_lane(body, head='lane = Lane("x", "torch")'), *arguments, env=torch_cuda())
    assert (kernel_times(ran), ran.meta["timer_floor_ns"]) == (times, EVENT_NS)
    assert ran.rows[1]["clock_mhz"] == 1980


@pytest.mark.full
def test_a_call_that_waits_for_the_gpu_has_wall_time_and_leaves_the_next_its_timer():
    body = """
        lane.kernel("scan")(lambda x: x.cumsum(0) * (x[0].item() * 0 + 1))
        lane.kernel("reduce")(lambda x: x.sum())
    """
    script = write_lane(body, head='lane = Lane("x", "torch")')
    assert kernel_times(lane(script, "scan_f32_9", "reduce_f32_9", env=torch_cuda())) == [
        "wall",
        10_000,
    ]


@pytest.mark.full
def test_tinygrad_on_cuda_counts_only_its_kernels():
    """They take 2 µs each. Softmax is a graph of three."""
    ran = lane("tinylane", "scan_f32_9", "softmax_f32_8x8", "download_f32_9", env=driver())
    assert (kernel_times(ran), ran.meta["timer_floor_ns"]) == ([2000, 6000, "wall"], EVENT_NS)
    flags = [
        [flag["name"] for flag in row["flags"]] for row in ran.by_workload("kernel_ns").values()
    ]
    assert ["clock-floor" in names for names in flags[:2]] == [True, False]


def test_a_users_ptx_is_timed_the_same_way():
    ran = lane(PTX, "matmul_f32_9", env=driver())
    assert kernel_times(ran) == [2000]
    assert ran.rows[1]["top_kernels"] == [{"name": "gemm", "launches": 1, "time_ns": 2500}]


@pytest.mark.full
def test_without_a_working_gate_there_is_no_device_time():
    ran = lane(PTX, "matmul_f32_9", env=driver("-DWITHOUT_QUERY"))
    assert kernel_times(ran) == ["wall"] and "kernel_ns is wall time" in ran.err


@pytest.mark.parametrize("gpu", ["sm_75", "sm_90"])
def test_the_gate_assembles(gpu):
    Path("gate.ptx").write_bytes(GATE)
    assert run(need("ptxas"), f"-arch={gpu}", "gate.ptx", "-o", "gate.cubin").status == 0


@pytest.mark.full
def test_a_copy_that_tinygrad_times_on_the_host_is_no_device_time():
    assert kernel_times(lane("tinylane", "--device", "cpu", "transfer_f32_99")) == ["wall"]


# tinygrad 0.13's CPU device has the queues and signals of its NV and AMD devices.
ON_A_QUEUE = """
from lanekit.devices.tinygrad import timer
from lanekit.devices.tinygrad.setup import open_device, tinygrad

device, _ = open_device("cpu", 1)
x = tinygrad.Tensor([1.0, 2.0]).realize()
graph = tinygrad.TinyJit(lambda x: ((x + 1).contiguous().sum() * 2).realize())
for _ in range(2):
    graph(x)
queue, timer._PATIENCE_S = timer.QueueTimer(device), 60

def call():
    graph(x)
    assert device.timeline_signal.value == before, "work ran before the gate opened"

device.synchronize()
before = device.timeline_signal.value
assert queue.time_ns(call) > 0 and queue.floor_ns() > 0
try:
    queue.time_ns(lambda: 1 / 0)
except ZeroDivisionError:
    device.synchronize()
timer._PATIENCE_S = 0.01
assert queue.time_ns(lambda: graph(x).item()) is None
assert timer.StampTimer(device, device.synchronize).time_ns(lambda: graph(x)) is None
print(graph(x).item())
"""


@pytest.mark.full
def test_a_hardware_queue_is_held_until_the_call_is_queued_and_never_left_waiting(old_tinygrad):
    ran = run(sys.executable, "-c", ON_A_QUEUE, env={"PYTHONPATH": f"{old_tinygrad}:{ROOT}/lanes"})
    assert ran.out == "10.0\n", ran.err
