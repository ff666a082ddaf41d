"""Traces, dumps and clock skew. Traces are checked against the Trace Event Format's rules."""

import itertools
import json
from pathlib import Path

import pytest

from lanekit.authoring.phases import Phases
from lanekit.devices.tinygrad.skew import order_is_trusted
from lanekit.devices.torch.profiler import spans_of
from support.gpus import driver, torch_cuda
from support.programs import lane, write_lane
from support.traces import ranges_in

CPU, HCQ2 = ["--device", "cpu"], {"HCQ2": "1"}


def on_devices(ranges):
    return [event for event in ranges if event["cat"] in ("kernel", "copy")]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "env"), [("tinylane", HCQ2), ("tinylane", {}), ("torchlane", {}), ("asmlane", {})]
)
def test_one_kernel_gives_one_named_range_between_the_markers(name, env):
    ran = lane(name, *CPU, "matmul_f32_64", "--trace", "t.json", "--dump-kernels", "k", env=env)
    ranges = ranges_in("t.json")
    (kernel,), (call,) = on_devices(ranges), [event for event in ranges if event["cat"] == "call"]
    assert (kernel["track"], call["name"]) == ("CPU", "matmul_f32_64")
    assert kernel["name"] == ran.by_workload()["matmul_f32_64"]["top_kernels"][0]["name"]
    assert abs(kernel["ts"] - call["ts"]) < 1e6  # one clock; another's origin is hours away
    assert kernel["name"] in "".join(
        path.name + path.read_text() for path in Path("k/matmul_f32_64").iterdir()
    )


def test_tinygrad_dumps_launch_sizes_and_source():
    ran = lane("tinylane", *CPU, "softmax_f32_8x8", "--dump-kernels", "k")
    launches = Path("k/softmax_f32_8x8/launches.txt").read_text().splitlines()
    names = {kernel["name"] for kernel in ran.rows[1]["top_kernels"]}  # two have one shape
    assert len(launches) == len(names) == 3
    assert names == {path.stem for path in Path("k/softmax_f32_8x8").glob("*.c")}
    for name, size, _ in (line.split(" ", 2) for line in launches):
        assert size.startswith("global_size=")
        assert f"void {name.partition('-')[0]}(" in Path(f"k/softmax_f32_8x8/{name}.c").read_text()


def tinygrad_trace(function):
    script = write_lane(f'lane.kernel("scan")({function})', head='lane = Lane("x", "tinygrad")')
    ran = lane(script, *CPU, "scan_f32_64", "--trace", "t.json", env=HCQ2)
    assert ran.statuses == {"scan_f32_64": "ok"}, ran.err
    return ranges_in("t.json")


@pytest.mark.full
def test_upload_kernel_and_download_come_in_that_order():
    ranges = on_devices(tinygrad_trace('lambda x: x.to("CPU:1").cumsum(0).to("CPU")'))
    assert [event["cat"] for event in ranges] == ["copy", "kernel", "copy"]
    assert ranges[1]["track"] == "CPU:1"
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in itertools.pairwise(ranges))


@pytest.mark.full
def test_a_two_step_graph_has_two_entries():
    ranges = tinygrad_trace("lambda x: (x * 2).contiguous().cumsum(0) / 2")
    assert len(on_devices(ranges)) == 2
    assert [event["name"] for event in ranges if event["cat"] == "graph"] == ["graph of 2"]


@pytest.mark.full
def test_a_transfer_is_a_copy():
    lane("tinylane", *CPU, "transfer_f32_999", "--trace", "t.json", env=HCQ2)
    assert [event["cat"] for event in on_devices(ranges_in("t.json"))] == ["copy"]


def test_a_range_closes_when_its_body_raises():
    phases = Phases()
    phases.spans = []
    with pytest.raises(KeyError), phases.range("forward"):
        raise KeyError
    assert [span.name for span in phases.spans] == ["forward"]


@pytest.mark.full
def test_without_the_private_api_the_feature_says_so_and_times_still_come():
    body = """
        @lane.setup("scan")
        def scan(job):
            import tinygrad.device
            del tinygrad.device.Compiled.profile_events
            return lambda x: x.cumsum(0)
    """
    ran = lane(
        write_lane(body, head='lane = Lane("x", "tinygrad")'),
        *CPU,
        "scan_f32_9",
        "--trace",
        "t.json",
    )
    assert (ran.status, ran.statuses) == (0, {"scan_f32_9": "ok"})
    assert "cannot be shown in this version" in ran.err


@pytest.mark.full
def test_clock_skew_is_an_antisymmetric_matrix():
    ran = lane("tinylane", *CPU, "--clock-skew", "2")
    result = json.loads(ran.out)
    (zero, forth), (back, _) = result["skew_ns"]
    assert (result["devices"], zero, forth) == (["CPU:0", "CPU:1"], 0, -back)
    assert ("cannot be trusted" in ran.err) == (not result["order_trusted"])


def test_order_is_not_trusted_when_skew_rivals_the_gaps():
    assert order_is_trusted([900, 1100], 100)
    assert not order_is_trusted([-50, 1100], 575)


def test_gpu_kernels_go_on_their_own_track():
    events = [  # made up, in Kineto's form
        {"name": "versus call", "cat": "user_annotation", "ts": 100.0, "dur": 50.0},
        {"name": "aten::mm", "cat": "cpu_op", "ts": 101.0, "dur": 9.0},
        {"name": "sgemm", "cat": "kernel", "ts": 110.0, "dur": 30.0, "args": {"device": 1}},
    ]
    spans = [(s.name, s.category, s.track, s.start_ns) for s in spans_of(events, 5000, "cuda")]
    assert spans == [("aten::mm", "host", "operators", 6000), ("sgemm", "kernel", "cuda:1", 15000)]


@pytest.mark.full
def test_a_tinygrad_graph_is_profiled_kernel_by_kernel_without_launch_time():
    ran = lane("tinylane", "softmax_f32_8x8", "download_f32_9", env=driver())
    row = ran.by_workload()["softmax_f32_8x8"]
    assert row["launches"] == 3 and "cannot be shown" not in ran.err
    assert {kernel["time_ns"] / kernel["launches"] for kernel in row["top_kernels"]} == {2500}


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "env", "starts"),
    [([], {}, 2), (["--trace", "t.json"], {}, 4), ([], {"FAKE_EXCLUSIVE": "gpu"}, 6)],
)
def test_cudas_profiler_slows_no_timed_call_and_costs_one_more_start(flags, env, starts):
    """On the made-up GPU, a process that has been profiled takes twice as long."""
    ran = lane(
        "torchlane", *(f"reduce_f32_{n}" for n in range(2, 6)), *flags, env=torch_cuda(**env)
    )
    rows = ran.by_workload("kernel_ns").values()
    assert [(row["median_ns"], row["launches"]) for row in rows] == [(10_500, 1)] * 4, ran.err
    assert len(Path("starts").read_text().split()) == starts


def test_a_wrong_result_in_the_profiled_worker_withdraws_the_time():
    body = """
        class Lingering(Device):
            info, profiling_lingers = DeviceInfo("made-up", "cpu"), True
            def upload(self, host, dtype): return host.copy()
            def refill(self, buffer, host): return host.copy()
            def download(self, buffer): return np.array(buffer)
            def profile(self, call): return []

        lane = Lane("x", Lingering)

        @lane.setup("scan")
        def scan(job):
            is_second = os.path.exists(job.name)
            open(job.name, "w")
            return lambda x: x.cumsum() + is_second
    """
    ran = lane(write_lane(body), "scan_f32_8", "scan_f32_9")
    assert list(ran.statuses.values()) == ["failed", "ok"]
