"""`make gpu-check` itself, at tiny sizes on a made-up GPU, with only torch and NumPy."""

import importlib.metadata
import importlib.util
import json
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from collate import load
from support.gpus import torch_cuda
from support.programs import ROOT, all_gone, run

FOLDER = ROOT / "tests/gpu"
SMALL = f"""
import sys
sys.path.insert(0, {str(FOLDER)!r})
import check
from pathlib import Path
check.LIMIT_S = check._OPENING_S = 3000
check.BATTERY, check.TINYGRAD = ["softmax_f32_4x9"], ["scan_f32_9"]
check.TIMED, check.TURNS = ["copy_f32_9", "matmul_f32_8"], ["matmul_f32_8", "3"]
"""
SECRET = "hunter2-hunter2"
full = pytest.mark.full


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """It has torch, NumPy and what they require, as PyTorch's image does."""
    folder = tmp_path_factory.mktemp("bare")
    assert run(sys.executable, "-m", "venv", "--without-pip", folder).status == 0
    (packages,), names = folder.glob("lib/*/site-packages"), ["torch", "numpy"]
    for name in names:
        installed = importlib.metadata.distribution(name)
        needs = map(Requirement, installed.requires or ())
        names += {x.name for x in needs if not x.marker or x.marker.evaluate()} - set(names)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(installed.locate_file(top))
    return folder / "bin/python"


def gpu_check(python, only, changes="", **env):
    script = (
        f"{SMALL}{changes}\nsys.exit(check.main(Path('out').resolve(), [sys.executable], {only}))"
    )
    return run(python, "-c", script, env=torch_cuda(**env), timeout=3000)


def faults(ran):
    return [line for line in ran.out.splitlines() if line.startswith("!")]


def module(name, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    spec = importlib.util.spec_from_file_location(name, FOLDER / f"{name}.py")
    monkeypatch.setitem(sys.modules, name, loaded := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(loaded)
    return loaded


@full
def test_the_lanes_parts_report_and_keep_valid_rows(bare_python):
    parts = ["battery", "timers", "turns", "battery-graph-bf16", "battery-eager-bf16", "tinygrad"]
    with_room = """
find_gpu = check.find_gpu
def roomy(*arguments):
    python, machine = find_gpu(*arguments)
    return python, machine | {"cores": 4, "free_bytes": 1 << 40}
check.find_gpu = roomy
"""
    ran = gpu_check(bare_python, parts, with_room)
    assert ran.out.startswith(Path("out/report.txt").read_text())
    assert ran.out.count("\n  1 of 1 pass, 1 with device time") == 3, ran.out
    assert "\n  copy_f32_9            10.50      10.00" in ran.out
    assert "\n  kernel_ns, itself: 1.0000×" in ran.out
    assert "\n  kernel_ns, 2% more work: 1.0200×" in ran.out
    assert "Cut short: none\n  Not run: tinygrad (needs tinygrad)" in ran.out
    # Latencies are this machine's own, and may be too noisy for three rounds.
    assert [line for line in faults(ran) if "latency" not in line] == []
    results = load("out")
    assert (results.lost_rows, results.warnings) == (0, [])
    assert "busy" in Path("out/battery-graph-bf16.jsonl").read_text()
    assert "busy" not in Path("out/battery.jsonl").read_text()
    assert json.loads(Path("out/versions.json").read_text())["driver"] == "550.1"


@full
def test_tinygrad_is_held_to_torchs_gpu():
    ran = gpu_check(sys.executable, ["battery", "tinygrad"])
    assert ran.status == 0 and ran.out.count("1 of 1 pass") == 2, ran.out


@full
def test_the_tests_of_the_lock_pass_on_the_stand_in(bare_python):
    ran = gpu_check(bare_python, ["test_lock"], FAKE_OPEN="1")
    assert ran.status == 0 and "3 of 4 tests pass" in ran.out, ran.out


MISHAPS = """
import faulthandler, os, subprocess, pytest, torch, versus

@pytest.mark.parametrize("size", [8, pytest.param(9, marks=pytest.mark.skipif(True, reason="no"))])
def test_check_and_compare(size):
    torch.cuda.set_device(0)
    x = torch.randn(size, device="cuda")
    with pytest.raises(versus.WrongResult, match="wrong"):
        versus.check(torch.abs, torch.neg, (x,))
    assert "neg" in str(versus.compare([torch.neg], (x,), time_limit=0.01))

def test_fails():
    token = os.environ["MY_TOKEN"]
    assert token == 1

def test_loses_the_gpu():
    def synchronize():
        raise RuntimeError("CUDA error: device-side assert triggered")
    torch.cuda.synchronize, torch.cuda.is_initialized = synchronize, lambda: True

def test_crashes():
    torch.cuda.synchronize()
    os.kill(os.getpid(), 9)

def test_hangs():
    child = subprocess.Popen(["sleep", "600"])
    print(child.pid, file=open(os.environ["CHILD"], "w"), flush=True)
    faulthandler.dump_traceback_later(0.01, exit=True)  # its time is up at once
    child.wait()

def test_comes_last():
    torch.cuda.synchronize()
"""


@full
def test_tests_go_on_after_any_mishap_and_the_folder_has_no_secret(bare_python):
    Path("test_mishaps.py").write_text(MISHAPS)
    Path("test_broken.py").write_text("import pydantic")
    found = "check.TESTS = sorted(Path().resolve().glob('test_*.py'))"
    env = {"MY_TOKEN": SECRET, "CUDA_API_KEY": SECRET[::-1], "CHILD": os.path.abspath("child")}
    ran = gpu_check(bare_python, ["test_mishaps", "test_broken"], found, **env)
    assert ran.status == 1 and "2 of 7 tests pass" in ran.out, ran.out
    assert faults(ran) == [
        "! test_broken.py: failed: ModuleNotFoundError: No module named 'pydantic'",
        "! test_fails: failed: line 14: assert token == 1",
        "! test_loses_the_gpu: failed: it left the GPU unusable",
        "! test_crashes: failed: it was killed by SIGKILL (probably out of memory)",
        "! test_hangs: cut: its time ran out",
    ]
    assert "Cut short: test_mishaps" in ran.out and all_gone([Path("child").read_text().strip()])
    with zipfile.ZipFile("out.zip") as archive:
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    log = texts["out/logs/test_mishaps.txt"]
    assert "token = '<redacted>'" in log and "in test_hangs" in log
    assert "CUDA_API_KEY" in texts["out/versions.json"] and "Summary" in texts["out/report.txt"]
    assert not any(SECRET in text or SECRET[::-1] in text for text in texts.values())


@full
def test_a_part_that_runs_out_of_time_keeps_its_rows_and_is_named():
    # The battery's time runs out once its first workload has its rows.
    changes = """
import time, types
check.BATTERY, rows = ["matmul_f32_8", "softmax_f32_4096x4096"], Path("out/battery.jsonl")
def monotonic():
    return time.monotonic() + 1e6 * (rows.exists() and "pipeline_ns" in rows.read_text())
check.steps.time = types.SimpleNamespace(monotonic=monotonic, sleep=time.sleep)
"""
    ran = gpu_check(sys.executable, ["battery", "test_lock"], changes)
    assert ran.status == 1 and "1 of 2 pass" in ran.out and "! 1 not reached" in ran.out
    assert "Cut short: battery, test_lock" in ran.out
    assert load("out/battery.jsonl").cells()["matmul_f32_8"][0].status == "ok"


@pytest.mark.parametrize("at_once", [1, 3, 8])
def test_whatever_hangs_each_part_has_time_and_all_end_within_the_limit(at_once, monkeypatch):
    check = module("check", monkeypatch)
    parts, free_at = check.all_parts(), [20.0] * at_once
    assert {path.stem for path in FOLDER.glob("test_*.py")} <= {part.name for part in parts}
    for part, end in zip(parts, check.latest_ends(parts, at_once, 20, check.LIMIT_S)):
        begin = min(free_at) if part.shares else max(free_at)
        assert part.seconds / 5 < end - begin and end <= check.LIMIT_S < 470
        free_at = [*sorted(free_at)[1:], end] if part.shares else [end] * at_once


@full
def test_the_gpu_tests_ask_only_for_what_the_substitute_for_pytest_has():
    code = """
import inspect, json, sys, cases, pytest
from pathlib import Path
for path in map(Path, sys.argv[1:]):
    names = cases.load(Path(cases.__file__).parents[1] / "conftest.py")
    try:
        names |= cases.load(path)
    except pytest.Skipped:
        continue
    for name in set(cases.re.findall(r"\\b(?:pytest|monkeypatch)\\.(\\w+)", path.read_text())):
        assert hasattr(pytest, name) or hasattr(pytest.MonkeyPatch, name), name
    for test, values, _ in cases.cases_in(names).values():
        known = {*names, *values, "tmp_path", "monkeypatch"}
        assert set(inspect.signature(test).parameters) <= known, test
        print(f"{path.name}::{test.__name__}")
"""
    files = sorted(FOLDER.glob("test_*.py"))
    paths = [FOLDER / "substitutes", FOLDER, ROOT / "lanes", ROOT, ROOT / "tests"]
    env = {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    ours = run(sys.executable, "-c", code, *files, env=env).out.split()
    theirs = run(sys.executable, "-m", "pytest", "--collect-only", "-q", *files).out
    assert ours and sorted(ours) == sorted(re.findall(r"\w+\.py::\w+", theirs))


@full
def test_without_a_gpu_it_says_why_and_leaves_nothing():
    ran = run(sys.executable, FOLDER / "check.py", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (ran.status, os.listdir()) == (3, []) and "no device 'cuda'" in ran.err


@pytest.mark.parametrize(
    ("ours_ns", "profiler_ns", "is_well"),
    [(2900, 2000, True), (3100, 2000, False), (10_150_000, 10**7, True), (9_700_000, 10**7, False)],
)
def test_the_target_is_two_percent_or_a_microsecond(ours_ns, profiler_ns, is_well, monkeypatch):
    findings = module("findings", monkeypatch)
    row = {"workload": "w", "metric": "kernel_ns", "timer": "device", "median_ns": ours_ns}
    lines = findings.timers([row], [{"workload": "w", "profiler_ns": profiler_ns}], ["w"])
    assert all(well for _, well in lines) == is_well
