"""`make gpu-check` itself, at tiny sizes on a made-up GPU."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest

from collate import load
from support.gpus import torch_cuda
from support.programs import ROOT, run

SMALL = """
sys.path.insert(0, {folder!r})
import check
check.BATTERY, check.TINYGRAD = ["softmax_f32_4x9"], ["scan_f32_9"]
check.TIMED, check.TURNS = ["copy_f32_9", "matmul_f32_8"], ["matmul_f32_8", "3"]
check.TESTS = [check.TESTS[0] + "::test_tinygrad_takes_torchs_gpu"]
check.STEPS = [own for own in check.STEPS if own[3] != "triton"]
"""


def gpu_check(changes=""):
    script = f"import sys\n{SMALL.format(folder=str(ROOT / 'tests/gpu'))}{changes}\n"
    script += "sys.exit(check.main(check.Path('out').resolve()))"
    return run(sys.executable, "-c", script, env=torch_cuda())


@pytest.mark.full
def test_every_step_reports_and_keeps_valid_rows():
    ran = gpu_check("check.cpu.usable_cores = lambda: 4")
    assert ran.out == Path("out/report.txt").read_text()
    assert ran.out.count(": 1 of 1 pass, 1 with device time") == 7, ran.out
    assert "\n  copy_f32_9            10.50      10.00" in ran.out
    assert "\n  kernel_ns, itself: 1.0000×" in ran.out
    assert "\n  kernel_ns, 2% more work: 1.0200×" in ran.out
    # Latencies are this machine's own, and may be too noisy for three rounds.
    assert [
        line for line in ran.out.splitlines() if line[:1] == "!" and "latency" not in line
    ] == []
    results = load(*(f"out/{name}.jsonl" for name in ("battery", "timers", "turns", "tiny")))
    assert (results.lost_rows, results.warnings) == (0, [])
    shared = map(json.loads, Path("out/side-by-side.jsonl").read_text().splitlines())
    assert all("busy" in str(row["flags"]) for row in shared if "median_ns" in row)


@pytest.mark.full
def test_a_step_that_runs_out_of_time_keeps_its_rows():
    # The time runs out once the first workload has its rows.
    ran = gpu_check("""
import subprocess, time
check.STEPS, check.BATTERY = check.STEPS[:1], ["matmul_f32_8", "softmax_f32_4096x4096"]
def wait(process, timeout=None, wait=subprocess.Popen.wait):
    if (timeout or 0) < 60:
        return wait(process, timeout)
    while "pipeline_ns" not in open("out/battery.jsonl").read():
        time.sleep(0.01)
    raise subprocess.TimeoutExpired("", timeout)
subprocess.Popen.wait = wait
""")
    assert ran.status == 1 and "1 of 2 pass" in ran.out and "! 1 were not reached" in ran.out
    assert load("out/battery.jsonl").cells()["matmul_f32_8"][0].status == "ok"


@pytest.mark.full
def test_without_a_gpu_it_says_why_and_leaves_nothing():
    ran = run(sys.executable, ROOT / "tests/gpu/check.py", "out", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (ran.status, Path("out").exists()) == (3, False) and "no device 'cuda'" in ran.err


@pytest.mark.parametrize(
    ("ours_ns", "profiler_ns", "is_well"),
    [(2900, 2000, True), (3100, 2000, False), (10_150_000, 10**7, True), (9_700_000, 10**7, False)],
)
def test_the_target_is_two_percent_or_a_microsecond(ours_ns, profiler_ns, is_well):
    spec = importlib.util.spec_from_file_location("findings", ROOT / "tests/gpu/findings.py")
    spec.loader.exec_module(findings := importlib.util.module_from_spec(spec))
    row = {"workload": "w", "metric": "kernel_ns", "timer": "device", "median_ns": ours_ns}
    lines = findings.timers([row], [{"workload": "w", "profiler_ns": profiler_ns}], ["w"])
    assert all(well for _, well in lines) == is_well
