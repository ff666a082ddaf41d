"""The Tenstorrent lane on a NumPy stand-in, and on the real wheel with no card or a mock chip."""

import contextlib
import itertools
import json
import re
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from lanekit.host.janitor import Janitor
from lanekit.runner.launcher import Launcher
from lanekit.runner.process import WorkerProcess
from support.programs import ROOT, environment, eventually, lacking, lane, run, start, versus
from support.sizes import BATTERY, odd_workloads
from support.ttnn_mock import mock_environment

STAND_IN = {
    "PYTHONPATH": f"{ROOT / 'tests/fakes/ttnn_stand_in'}:{ROOT}:{ROOT / 'lanes'}",
    "STAND_IN_LOG": "log",
}


def on_stand_in(*arguments, **env):
    return lane("ttnnlane", *arguments, env={**STAND_IN, **env})


def events():
    return [event for event, _ in itertools.groupby(Path("log").read_text().splitlines())]


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--mode", "trace"],
        ["--fidelity", "LoFi"],
        ["--storage", "bfloat8_b", "--fidelity", "HiFi2"],
        ["--storage", "bfloat4_b"],
    ],
    ids=" ".join,
)
def test_every_kind_passes_at_an_odd_size(dtype, flags):
    ran = on_stand_in(*odd_workloads(dtype), *flags, "--seed", "1")
    rows_only = ("stencil5", "warp2d") if "--storage" in flags else ()
    expected = {
        name: "unsupported" if name.startswith(rows_only) else "ok" for name in odd_workloads(dtype)
    }
    assert ran.statuses == expected, ran.err


def test_rows_say_what_is_composed_and_at_which_tier():
    ran = on_stand_in(*odd_workloads("f32"), "--placement", "l1")
    rows = {name.split("_")[0]: row for name, row in ran.by_workload().items()}
    assert [rows[kind]["math"] for kind in ("matmul", "ewchain", "warp2d")] == [
        "tf32",
        "f32",
        "bf16",
    ]
    assert all("composed" in rows[kind]["note"] for kind in ("scan", "stencil5", "attention"))
    assert all("padded" in rows[kind]["note"] for kind in ("matmul", "warp2d"))
    assert (
        ran.meta["config"].items()
        >= {
            "placement": "l1",
            "fidelity": "HiFi4",
            "core_grid": "13x10",
            "architecture": "blackhole",
        }.items()
    )


@pytest.mark.parametrize(
    ("flags", "fidelity", "tier"),
    [
        ([], "HiFi3", "bf16"),
        pytest.param(["--no-fp32-acc"], "HiFi4", "lofi", marks=pytest.mark.full),
        pytest.param(["--fidelity", "HiFi4"], "HiFi4", "tf32", marks=pytest.mark.full),
    ],
)
def test_the_default_avoids_wormholes_fault(flags, fidelity, tier):
    ran = on_stand_in("matmul_f32_32", *flags, STAND_IN_CHIP="WORMHOLE_B0")
    assert (ran.meta["config"]["fidelity"], ran.rows[1]["math"]) == (fidelity, tier)


def test_a_trace_is_captured_replayed_and_released_before_closing():
    on_stand_in("matmul_f32_32", "--mode", "trace")
    assert events() == [
        "open",
        "program cache",
        "begin",
        "end",
        "execute",
        "release",
        "close",
        "idle",
    ]


def test_a_replay_that_differs_from_eager_fails():
    ran = on_stand_in("ewchain_f32_99", "--mode", "trace", STAND_IN_FAULT="replay")
    assert "bit for bit" in ran.by_workload()["ewchain_f32_99"]["note"]


def test_a_small_trace_region_reports_the_size_needed():
    ran = on_stand_in("matmul_f32_32", "--mode", "trace", "--trace-region-size", "10")
    assert "--trace-region-size 4096" in ran.by_workload()["matmul_f32_32"]["note"]


def test_ttnn_gives_the_reason_and_the_card_opens_again_after_a_crash():
    ran = on_stand_in("matmul_f32_7", "matmul_f32_13", "matmul_f32_32", STAND_IN_FAULT="crash")
    assert list(ran.statuses.values()) == ["unsupported", "error", "ok"]
    assert ran.rows[1]["note"] == "ttnn: Seven rows are too many"
    assert events() == ["open", "program cache", "open", "program cache", "close", "idle"]


def test_ctrl_c_closes_the_card():
    process = start(
        sys.executable,
        ROOT / "lanes/ttnnlane.py",
        "matmul_f32_32",
        "--samples",
        "99999999",
        env=STAND_IN,
    )
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert eventually(lambda: events()[-2:] == ["close", "idle"])


def test_an_interrupt_that_arrives_with_the_end_of_the_requests_still_closes_the_card():
    # The read then outlasts the signal, as it does by chance on a busy machine.
    script = "import signal, ttnnlane; signal.siginterrupt(signal.SIGINT, False); "
    command = [sys.executable, "-c", script + "ttnnlane.lane.main()"]
    with contextlib.closing(Janitor()) as janitor:
        worker = WorkerProcess(Launcher(command, environment(STAND_IN), janitor))
        worker.wait_until_open()
        (child,) = (p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == command)
        eventually(lambda: child.status() == psutil.STATUS_SLEEPING)
        worker.close(grace_s=0.5)
    assert events()[-2:] == ["close", "idle"]


def test_device_time_comes_from_an_active_profiler():
    kernel = on_stand_in("ewchain_f32_99", STAND_IN_PROFILER="1").rows[1]
    assert (kernel["timer"], kernel["median_ns"]) == ("device", 12 * 2 * 10**7)


@pytest.mark.full
def test_run_alternates_processes_and_shows_error_beside_time():
    ran = versus(
        "run",
        "ttnn --fidelity LoFi",
        "ttnn --fidelity HiFi4",
        "-w",
        "matmul_f32_64",
        "--rounds",
        "2",
        "--budget",
        "0.01",
        env=STAND_IN,
    )
    assert ran.status == 0, ran.err
    assert "takes one process at a time" in ran.err
    assert "no winner, because math tiers differ" in ran.out
    assert re.search(r"^  ttnn --fidelity LoFi\s.* \de-02", ran.out, re.MULTILINE)


@pytest.fixture
def wheel():
    python = ROOT / ".venv-ttnn/bin/python"
    return python if python.exists() else lacking("ttnn; run `make setup-ttnn`")


@pytest.mark.full
def test_the_real_wheel_with_no_card_exits_3_with_one_line(wheel):
    if Path("/dev/tenstorrent").exists():
        pytest.skip("there is a card")
    ran = lane("ttnnlane", "matmul_f32_32", python=wheel)
    assert (ran.status, ran.out, len(ran.err.splitlines())) == (3, "", 1)
    assert not list(Path().iterdir())
    assert "cannot open Tenstorrent card" in versus("run", "ttnn").err


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("chip", ["blackhole", "wormhole"])
def test_on_a_mock_chip_shapes_are_right_and_zeros_are_rejected(
    wheel, chip, dtype, tmp_path_factory
):
    package = next(wheel.parents[1].glob("lib/*/site-packages/ttnn"))
    env = mock_environment(package, tmp_path_factory.mktemp("chip"), chip)
    # Full sizes take a minute, so each chip and each dtype has them once.
    is_full = (chip == "blackhole") == (dtype == "f32")
    large = [*BATTERY, "gelu_f32_16m", "gelutanh_f32_16m"] if is_full else []
    names = [*(name.replace("f32", dtype) for name in large), *odd_workloads(dtype)]
    ran = lane("ttnnlane", *names, python=wheel, env=env, timeout=1200)
    assert ran.statuses == dict.fromkeys(names, "failed"), ran.err
    # Zeros are within rounding of the stream's long sums. The mock has zeroed the inputs as well.
    for row in ran.rows[1:]:
        cancels = row["workload"].startswith(("reduce", "attention"))
        assert "got 0, expected" in row["note"] or (cancels and "its input" in row["note"]), row
    assert chip in ran.meta["device"].lower() and "simulated" in ran.meta["device"]
    assert not list(Path().iterdir())

    storage = {"f32": "bfloat8_b", "bf16": "bfloat4_b"}[dtype]
    ran = lane(
        "ttnnlane",
        *odd_workloads(dtype),
        "stencil5_f32_1x1",
        "--storage",
        storage,
        python=wheel,
        env=env,
    )
    assert set(ran.statuses.values()) == {"failed", "unsupported"}, ran.err
    assert "median_ns" not in ran.out and "the result is right" not in ran.out


@pytest.mark.full
def test_ttnns_own_warning_of_wormholes_fault_is_shown(wheel, tmp_path):
    package = next(wheel.parents[1].glob("lib/*/site-packages/ttnn"))
    env = mock_environment(package, tmp_path / "chip", "wormhole")
    for flags in ([], ["--fidelity", "HiFi4"]):
        ran = lane("ttnnlane", "matmul_f32_64", *flags, python=wheel, env=env)
        assert ("hardware bug" in ran.err, len(ran.rows)) == (bool(flags), 2)


@pytest.mark.full
def test_a_missing_compiler_is_not_blamed_on_the_card(wheel, tmp_path):
    if Path("/opt/tenstorrent/sfpi").exists():
        pytest.skip("SFPI is installed")
    package = next(wheel.parents[1].glob("lib/*/site-packages/ttnn"))
    env = mock_environment(package, tmp_path / "chip", "blackhole")
    shutil.rmtree("chip/runtime/sfpi")
    ran = lane("ttnnlane", "matmul_f32_64", python=wheel, env=env)
    assert ran.status == 3 and "tt-smi" not in ran.err
    assert re.search(r"Install version [\d.]+ from github.com/tenstorrent/sfpi", ran.err)


@pytest.mark.full
def test_the_stand_in_quantises_as_the_real_host_tensors_do(wheel, tmp_path):
    code = """
import json, numpy as np, sys, ttnn
x = np.random.default_rng(0).uniform(-0.5, 0.5, (32, 64)).astype("float32")
types = (ttnn.bfloat16, ttnn.bfloat8_b, ttnn.bfloat4_b)
json.dump([ttnn.to_dtype(ttnn.Tensor(x, t, layout=ttnn.TILE_LAYOUT), ttnn.float32).to_numpy().tolist() for t in types], open(sys.argv[1], "w"))
"""
    package = next(wheel.parents[1].glob("lib/*/site-packages/ttnn"))
    run(wheel, "-c", code, "real", env=mock_environment(package, tmp_path / "chip", "blackhole"))
    run(sys.executable, "-c", code, "fake", env=STAND_IN)
    assert json.loads(Path("real").read_text()) == json.loads(Path("fake").read_text())
