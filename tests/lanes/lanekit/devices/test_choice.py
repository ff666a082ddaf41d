"""Never the wrong device in silence. The GPUs, drivers and torch.cuda here are made up."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from collate import load
from lanekit.devices.tinygrad import choice
from lanekit.host import gpus
from lanekit.model.errors import Unavailable
from support.gpus import UUIDS, driver, torch_cuda
from support.programs import BRIEF, lane, run, versus
from support.rows import stream, write

SMALL = "scan_f32_9"
ONCE = ["-w", SMALL, "--rounds", "1", *BRIEF]
full = pytest.mark.full


@pytest.mark.parametrize(
    ("name", "env", "cause"),
    [
        pytest.param(
            "torchlane",
            {"FAKE_TORCH": "old driver"},
            "needs CUDA 13.0, and the driver stops at 12.4",
            marks=full,
        ),
        pytest.param("torchlane", {"FAKE_TORCH": "no code"}, "has no code for that", marks=full),
        ("tinylane", {"FAKE_CUDA_ERROR": "803"}, "cannot open CUDA (CUDA Error 803"),
    ],
)
def test_a_lane_that_cannot_use_the_gpu_measures_the_cpu_and_says_so(name, env, cause):
    ran = lane(name, SMALL, env=torch_cuda(**env))
    assert (ran.status, ran.meta["device_type"], ran.statuses) == (0, "cpu", {SMALL: "ok"})
    (warning,) = ran.meta["warnings"]
    assert "not the Made-up GPU" in warning and cause in warning and "Install" in warning
    assert warning in ran.err.splitlines()[0]


@full
def test_doctor_check_and_every_report_begin_with_it():
    env, said = driver(FAKE_NVML_MISMATCH="1"), "measures the CPU, not the NVIDIA GPU"
    assert said in " ".join(versus("doctor", env=env).out.split())
    assert said in versus("check", "torch", "-w", SMALL, env=env).err
    ran = versus("run", "torch", *ONCE, "--out", "run", env=env)
    assert ran.out.startswith(f"Warning: torch: this {said}") and "not built for CUDA" in ran.err


@pytest.mark.parametrize("form", ["table", "markdown", "html", "json", "csv"])
def test_stored_rows_keep_their_warning(form):
    rows = stream("x", {SMALL: 10}, warnings=["<b>the CPU"])
    ran = versus("collate", write("x.jsonl", rows), "--format", form, "--strict")
    shown = ran.err if form in ("json", "csv") else ran.out
    assert ran.status == 0 and shown.index("the CPU") < (shown + SMALL).index(SMALL)
    assert form != "html" or "<b>the CPU" not in ran.out


@full
@pytest.mark.parametrize("name", ["torchlane", "tinylane"])
def test_there_is_no_warning_where_the_cpu_is_meant(name):
    for flags, env in ((["--device", "cpu"], {}), ([], {"CUDA_VISIBLE_DEVICES": ""})):
        meta = lane(name, SMALL, *flags, env=driver(**env)).meta
        assert meta["device_type"] == "cpu" and "warnings" not in meta


@pytest.mark.parametrize("name", [pytest.param("torchlane", marks=full), "tinylane"])
def test_a_busy_gpu_exits_3(name):
    ran = lane(name, SMALL, env=torch_cuda(FAKE_TORCH="busy", FAKE_CUDA_ERROR="46"))
    assert (ran.status, ran.out) == (3, "") and "busy or locked" in ran.err


@full
def test_rivals_for_an_exclusive_gpu_alternate_on_it():
    ran = versus(
        "run", "torch", "tiny", *ONCE, "--out", "run", env=torch_cuda(FAKE_EXCLUSIVE="gpu")
    )
    assert ran.status == 0 and "whole processes alternate" in ran.err
    assert [column.meta["device_identity"] for column in load("run").columns] == [UUIDS[0]] * 2


@full
def test_a_mismatched_cudnn_costs_only_a_warning():
    ran = lane("torchlane", SMALL, env=torch_cuda(FAKE_TORCH="cudnn"))
    assert (ran.statuses, ran.meta["versions"]["cudnn"]) == ({SMALL: "ok"}, "unusable")
    assert "cuDNN version incompatibility" in ran.err


@full
def test_what_an_old_torch_lacks_is_unsupported_and_no_error():
    names = ["causal_gqa_f32_2x4x2x13x12", SMALL]
    ran = lane("torchlane", *names, env=torch_cuda(FAKE_TORCH="2.4"))
    assert (ran.status, list(ran.statuses.values())) == (0, ["unsupported", "ok"])


@full
def test_two_gpus_of_one_name_are_two_devices():
    contenders = ["torch", "tiny", "CUDA_VISIBLE_DEVICES=1 tiny"]
    assert versus("run", *contenders, *ONCE, "--out", "run", env=torch_cuda()).status == 0
    (line,) = load("run").report().lines
    assert ["device" in own.marks for own in line.comparisons] == [False, False, True]


@pytest.mark.parametrize(
    ("other", "is_marked"),
    [
        ({"device_identity": "b"}, True),
        ({"device_identity": "a", "device": "its other name"}, False),
        ({"device_identity": "a", "device": "another card", "host": "far"}, True),
        ({}, False),
    ],
)
def test_identity_decides_whether_devices_differ(other, is_marked):
    both = stream("x", {SMALL: 10}, device_identity="a"), stream("y", {SMALL: 10}, **other)
    (line,) = load(write("rows", *both)).report().lines
    assert ("device" in line.comparisons[1].marks) == is_marked


def test_each_gpu_has_its_own_column_which_rows_without_an_identity_join():
    metas = [{}, *({"device_identity": own} for own in UUIDS)]
    columns = load(write("rows", *(stream("x", {SMALL: 10}, **own) for own in metas))).columns
    assert [(own.label, own.runs) for own in columns] == [("x", 2), ("x on a1a1a1a1", 1)]


class Group(Exception):
    def __init__(self, *exceptions):
        super().__init__("No interface for AMD:0 is available")
        self.exceptions = exceptions


@pytest.fixture
def opening(monkeypatch):
    """Has tinygrad's devices open, or raise the given errors. Any other is missing."""

    def set_up(**outcomes):
        class Devices:
            def __getitem__(self, name):
                if error := outcomes.get(name, FileNotFoundError()):
                    raise error
                return SimpleNamespace(device=name, renderer=object())

        monkeypatch.setattr(choice, "tinygrad", SimpleNamespace(Device=Devices()))

    for name in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    return set_up


def test_a_lock_is_found_inside_a_group_of_errors(opening):
    locked = RuntimeError("Failed to acquire lock file am_0000:03:00.0.lock.")
    opening(AMD=Group(FileNotFoundError("/dev/kfd"), locked), CPU=None)
    with pytest.raises(Unavailable, match=r"busy or locked .*am_0000:03"):
        choice.best_device()


@pytest.mark.parametrize(
    "text",
    ["Cannot allocate 9 bytes: no memory is available.", "Allocation of 16 MB failed on AMD."],
)
def test_a_full_gpu_is_busy(opening, text):
    opening(AMD=MemoryError(text), CL=None, CPU=None)
    with pytest.raises(Unavailable, match="busy or locked"):
        choice.best_device()


def test_opencl_in_place_of_the_vendors_own_back_end_is_said(opening, monkeypatch):
    opening(AMD=AssertionError("Unsupported arch: gfx906"), CL=None)
    monkeypatch.setattr(gpus, "installed_gpu", lambda: gpus.InstalledGpu(gpus.AMD, "AMD GPU"))
    device, (warning,) = choice.best_device()
    assert device.device == "CL" and "gfx906" in warning


def test_tinygrad_follows_the_users_choice_of_gpu_or_says_that_it_cannot(opening, monkeypatch):
    opening(NV=None, CUDA=None)
    nv, _ = choice.best_device()
    assert (nv.device, choice.ignored_selection(nv)) == ("NV", [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert choice.best_device()[0].device == "CUDA"
    assert "ignores CUDA_VISIBLE_DEVICES=1" in choice.ignored_selection(nv)[0]


@pytest.mark.parametrize(
    ("interface", "identity"),
    [
        ({"gpu_uuid": SimpleNamespace(uuid=[0xA1] * 16)}, UUIDS[1]),
        ({"props": {"domain": 1, "location_id": 0xC308}}, "0001:c3:01"),
        ({"pci_dev": SimpleNamespace(pcibus="0001:c3:01.0"), "props": {}}, "0001:c3:01"),
    ],
)
def test_tinygrads_own_drivers_give_the_identity_that_torch_would(interface, identity):
    device = SimpleNamespace(device="NV:1", iface=SimpleNamespace(**interface))
    assert choice.identity_of(device) == identity


@pytest.mark.parametrize(("gpu_id", "vendor"), [("0", None), ("4242", gpus.AMD)])
def test_an_amd_gpu_is_found_through_its_driver(gpu_id, vendor, monkeypatch):
    monkeypatch.setattr(gpus, "is_hidden", lambda own: own == gpus.NVIDIA)
    for name in ("dev/kfd", "sys/class/kfd/kfd/topology/nodes/1/gpu_id"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(gpu_id)
    assert getattr(gpus.installed_gpu(Path()), "vendor", None) == vendor


@pytest.mark.parametrize("call", ["EventReasons", "ThrottleReasons", None])
def test_nvml_serves_with_either_name_for_throttling_or_none(call):
    flag = f"-DREASONS=nvmlDeviceGetCurrentClocks{call}" if call else "-UREASONS"
    ask = (
        "import json; from lanekit.host.nvidia import *; gpu = NvidiaGpu.find(cuda_uuid(1)); "
        "print(json.dumps([gpu.name, gpu.driver, gpu.throttling(), cuda_uuid(1), cuda_uuid(2)]))"
    )
    printed = run(sys.executable, "-c", ask, env=driver(flag, FAKE_HOT="1")).out
    reasons = ["power cap", "temperature"] if call else []
    assert json.loads(printed) == ["Made-up GPU", "550.1", reasons, UUIDS[1], None]
