"""The real torch and tinygrad lanes, at small sizes."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from collate import load
from lanekit import DeviceInfo
from lanekit.devices.torch.device import TorchDevice
from support.in_process import verify_lane
from support.programs import ROOT, lacking, lane, need, run, write_lane
from support.sizes import odd_workloads

CPU = ["--device", "cpu"]
LOSSES = json.loads((ROOT / "fixtures/vectors.json").read_text())["ppo"]["ppo_f32_256"]["losses"]


def all_measured(ran, names):
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err
    Path("rows.jsonl").write_text(ran.out)
    results = load("rows.jsonl")
    return (ran.status, results.lost_rows, results.warnings) == (0, 0, [])


@pytest.mark.parametrize(
    "dtype",
    [
        "f32",
        pytest.param("bf16", marks=pytest.mark.full),
        pytest.param("f16", marks=pytest.mark.full),
    ],
)
@pytest.mark.parametrize("name", ["torchlane", "tinylane"])
def test_every_kind_at_an_odd_size(name, dtype):
    names = [*odd_workloads(dtype), f"copy_{dtype}_999"]
    ran = lane(name, *CPU, *names)
    assert all_measured(ran, names)
    for row in ran.by_workload("kernel_ns").values():
        assert row["launches"] >= 1 and row["top_kernels"] and row["first_call_ns"] > 0
    assert ran.timers == {"device" if name == "tinylane" else "wall"}


@pytest.mark.full
@pytest.mark.parametrize(("name", "transfer"), [("torchlane", "unsupported"), ("tinylane", "ok")])
def test_transfers(name, transfer):
    ran = lane(name, *CPU, "upload_f32_999", "download_f32_999", "transfer_f32_999")
    assert list(ran.statuses.values()) == ["ok", "ok", transfer], ran.err


@pytest.mark.full
@pytest.mark.parametrize("name", ["torchlane", "tinylane"])
def test_ppo_gives_the_recorded_losses(name):
    ran = lane(name, *CPU, "ppo_f32_256", "--event-log", "events", "--timeout", "300")
    assert all_measured(ran, ["ppo_f32_256"])
    row = ran.by_workload()["ppo_f32_256"]
    assert row["losses"] == pytest.approx(LOSSES, abs=5e-5)
    assert row["launches"] > 20
    phases = [json.loads(line)["phase"] for line in Path("events").read_text().splitlines()]
    assert phases[phases.index("forward") :][:4] == ["forward", "backward", "clip", "step"]


@pytest.mark.full
def test_torch_records_its_tier_threads_and_operators():
    ran = lane(
        "torchlane",
        *CPU,
        "ewchain_f32_99",
        "--math",
        "tf32",
        "--threads",
        "1",
        "--dump-kernels",
        "k",
    )
    row = ran.by_workload()["ewchain_f32_99"]
    assert (row["math"], ran.meta["threads"], row["launches"], row["output"]) == (
        "tf32",
        1,
        12,
        "fresh",
    )
    assert Path("k/ewchain_f32_99/operators.txt").read_text().count("aten::tanh") == 4


@pytest.mark.full
def test_graph_mode_needs_a_gpu():
    assert lane("torchlane", *CPU, "--mode", "graph").status == 3


@pytest.mark.full
def test_torch_compile_runs_and_dumps_its_code():
    need("g++")
    ran = lane("torchlane", *CPU, "ewchain_f32_999", "--mode", "compile", "--dump-kernels", "k")
    assert all_measured(ran, ["ewchain_f32_999"])
    assert any("cpp_fused" in path.read_text() for path in Path("k/ewchain_f32_999").glob("*.py"))


@pytest.mark.full
def test_a_torch_tensor_subclass_is_no_output():
    body = """
        import torch
        class Lazy(torch.Tensor): pass
        lane.kernel("scan")(lambda x: x.cumsum(0).as_subclass(Lazy))
    """
    ran = lane(write_lane(body, head='lane = Lane("x", "torch")'), *CPU, "scan_f32_9")
    assert "not a plain Tensor" in ran.by_workload()["scan_f32_9"]["note"]


@pytest.mark.full
def test_a_lazy_tinygrad_view_is_realized_inside_the_call():
    script = write_lane(
        'lane.kernel("copy")(lambda x: x.flip(0).flip(0))', head='lane = Lane("x", "tinygrad")'
    )
    assert lane(script, *CPU, "copy_f32_99").by_workload()["copy_f32_99"]["launches"] == 1


@pytest.mark.full
def test_each_sample_waits_for_a_result_on_another_tinygrad_device():
    body = """
        @lane.setup("scan")
        def scan(job):
            from tinygrad import Device
            other, wait = Device["CPU:1"], Device["CPU:1"].synchronize
            other.synchronize = lambda *a, **k: (open("waits", "a").write("."), wait(*a, **k))
            return lambda x: x.to("CPU:1").cumsum(0)
    """
    script = write_lane(body, head='lane = Lane("x", "tinygrad")')
    fixed = ["--protocol", "fixed", "--samples", "500"]
    ran = lane(script, *CPU, "scan_f32_64", *fixed, env={"HCQ2": "1"})
    assert ran.statuses == {"scan_f32_64": "ok"}
    assert len(Path("waits").read_text()) >= 500


@pytest.mark.full
def test_tinygrad_reports_the_threads_in_use_and_times_out():
    ran = lane(
        "tinylane", *CPU, "matmul_f32_2048", "reduce_f32_99", "--threads", "2", "--timeout", "0.05"
    )
    assert ran.meta["threads"] == 1
    assert ran.statuses["matmul_f32_2048"] == "timeout"
    assert len(ran.statuses) == 2


def test_a_simulated_device_is_checked_and_never_timed():
    ran = lane("tinylane", "--device", "python", "reduce_f32_9")
    assert "the result is right" in ran.by_workload()["reduce_f32_9"]["note"]
    assert "median_ns" not in ran.out


@pytest.mark.full
def test_beam_search_is_recorded():
    ran = lane("tinylane", *CPU, "reduce_f32_64", "--beam", "1")
    assert (ran.meta["config"]["beam"], ran.statuses) == (1, {"reduce_f32_64": "ok"})


@pytest.fixture
def pocl():
    if not list(Path("/etc/OpenCL/vendors").glob("*pocl*")):
        lacking("PoCL")


@pytest.mark.full
def test_a_stall_has_its_stack_when_llvm_has_taken_the_user_signals(pocl):
    script = write_lane(
        'lane.kernel("scan")(lambda x: time.sleep(600))', head='lane = Lane("x", "tinygrad")'
    )
    row = lane(script, "--device", "CL", "scan_f32_9", "--timeout", "3").rows[1]
    assert row["status"] == "timeout"
    assert row["stack"][0].startswith("mine.py:")


@pytest.mark.full
def test_an_asynchronous_device_has_its_work_inside_the_latency(pocl):
    ran = lane("tinylane", "--device", "CL", "matmul_f32_1024", "--budget", "1")
    kernel, latency, dispatch, pipeline = ran.rows[1:]
    assert kernel["timer"] == "device"
    assert 5 * dispatch["median_ns"] < min(row["median_ns"] for row in (kernel, latency, pipeline))


@pytest.mark.full
def test_a_checkout_of_tinygrad_0_13_runs_and_has_its_commit_recorded(old_tinygrad):
    shutil.copytree(old_tinygrad, "old")
    git = [need("git"), "-C", "old", "-c", "user.name=x", "-c", "user.email=x@example.com"]
    for words in (["init"], ["add", "tinygrad/__init__.py"], ["commit", "-m", "x"]):
        assert run(*git, *words).status == 0
    names = [*odd_workloads("f32"), "upload_f32_99", "transfer_f32_99", "ppo_f32_8"]
    ran = lane(
        "tinylane",
        *CPU,
        *names,
        "--threads",
        "2",
        "--timeout",
        "300",
        "--trace",
        "t.json",
        env={"PYTHONPATH": str(Path("old").resolve())},
    )
    assert all_measured(ran, names)
    assert (ran.meta["versions"]["tinygrad"], ran.meta["threads"]) == ("0.13.0", 2)
    assert ran.meta["commits"] == {"tinygrad": run(*git, "rev-parse", "HEAD").out.strip()}


@pytest.mark.parametrize("size", ["1x1", "1x9", "45x131"])
def test_warp2d_needs_no_border_padding_on_a_mac(size, monkeypatch):
    import torch

    import torchlane

    def as_on_an_old_mps(image, grid, mode, padding, **settings):
        assert padding != "border"
        return real(image, grid, mode, padding, **settings)

    real = torch.nn.functional.grid_sample
    monkeypatch.setattr(torchlane, "functional", SimpleNamespace(grid_sample=as_on_an_old_mps))
    monkeypatch.setattr(TorchDevice, "_describe", lambda _: DeviceInfo("made up", "metal"))
    threads = ["--threads", str(torch.get_num_threads())]
    assert verify_lane(torchlane.lane, f"warp2d_f32_{size}", argv=[*CPU, *threads])["math"] == "f32"


@pytest.mark.full
def test_a_kernel_that_tinygrad_cannot_link_has_a_remedy_that_works():
    names = ["scan_bf16_2", "layernorm_bf16_97x1"]
    ran = lane("tinylane", *CPU, *names)
    assert ran.status == 0, ran.err
    # A CPU that converts bf16 by itself needs no routine.
    declined = [row for row in ran.by_workload().values() if row["status"] != "ok"]
    assert all("__truncsfbf2" in row["note"] and "f32" in row["note"] for row in declined)
    if any("--device CPU:X86" in row["note"] for row in declined):
        assert all_measured(lane("tinylane", "--device", "CPU:X86", *names), names)
