"""A lane script as a process: its stream, its exits, and what it survives."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from collate import load
from support.programs import (
    BRIEF,
    ROOT,
    SUMS,
    all_gone,
    hung_processes,
    lane,
    run,
    start,
    write_hanging_lane,
    write_lane,
)  # fmt: skip

LANES = ["torchlane", "tinylane", "asmlane", "ttnnlane"]
FAULTS = """
os.write(1, b"noise at the top level\\n")
@lane.kernel("reduce")
def reduce(x):
    print("noise from Python")
    ctypes.CDLL(None).printf(b"noise from C\\n")
    match len(x):
        case 1: raise ValueError("no good")
        case 2: ctypes.PyDLL(None).sleep(600)
        case 3: ctypes.string_at(0)
        case 4: np.ones(2**50)
        case 5: os.kill(os.getpid(), signal.SIGKILL)
        case 6: sys.exit(0)
        case 7: return x.sum() + 1
        case 8: raise Unsupported("eight is unlucky")
    return x.sum()
"""


def test_each_fault_costs_one_row_with_its_cause():
    names = [f"reduce_f32_{size}" for size in range(1, 10)]
    ran = lane(
        write_lane(FAULTS),
        *names,
        "scan_f32_9",
        "--timeout",
        "3",
        "--samples",
        "3",
        "--warmup",
        "1",
        "--event-log",
        "events",
    )
    rows = list(ran.by_workload().values())
    assert ran.status == 1
    assert [row["status"] for row in rows] == [
        "error", "timeout", "error", "error", "error", "error", "failed", "unsupported", "ok", "unsupported",
    ]  # fmt: skip
    causes = [
        "ValueError: no good (mine.py:",
        "in reduce",
        "SIGSEGV",
        "out of memory",
        "out of memory",
        "SystemExit",
        "expected",
        "unlucky",
    ]
    assert [cause in row["note"] for cause, row in zip(causes, rows)] == [True] * 8
    assert len(ran.rows) == 1 + 9 + 4
    assert "noise from C" in ran.err
    Path("rows.jsonl").write_text(ran.out)
    assert (load("rows.jsonl").lost_rows, load("rows.jsonl").warnings) == (0, [])
    events = [json.loads(line) for line in Path("events").read_text().splitlines()]
    assert [e["phase"] for e in events if e["workload"] == "reduce_f32_5"][-1] == "compile"
    assert {"import", "upload", "verify", "warm-up", "sample"} <= {e["phase"] for e in events}
    assert sorted(events, key=lambda e: e["monotonic_ns"]) == events
    assert min(e["peak_rss_bytes"] for e in events) > 10**6


def test_unsupported_is_no_failure_and_ok_only_leaves_it_out():
    ran = lane(write_lane(SUMS), "scan_f32_9", "reduce_f32_9", "--ok-only")
    assert (ran.status, ran.statuses) == (0, {"reduce_f32_9": "ok"})


def test_meta_row_has_what_repeats_a_run_and_no_secrets():
    env = {
        "AWS_SECRET_ACCESS_KEY": "hunter2",
        "MKL_LICENSE_KEY": "hunter2",
        "OMP_PROC_BIND": "false",
    }
    ran = lane(
        write_lane(SUMS), "reduce_f32_9", "--threads", "1", "--label", "a b", "--raw", env=env
    )
    meta, row = ran.meta, ran.by_workload()["reduce_f32_9"]
    assert "hunter2" not in ran.out
    assert (meta["planned"], meta["threads"], meta["label"]) == (["reduce_f32_9"], 1, "a b")
    assert meta["config"].items() >= {"protocol": "adaptive", "OMP_PROC_BIND": "false"}.items()
    assert {"python", "numpy", "lanekit"} <= meta["versions"].keys()
    assert meta["host"] and meta["started"].endswith("Z") and meta["machine"]["cpu"]
    assert sorted(row["samples_ns"])[row["samples"] // 2] == row["median_ns"]


def test_fixed_protocol_has_the_original_counts_and_returns_memory():
    ran = lane(write_lane(SUMS), "reduce_f32_9", "--protocol", "fixed")
    kernel, latency, *_ = rows = ran.rows[1:]
    assert [row["samples"] for row in rows] == [20, 20, 50, 5]
    assert kernel["median_ns"] == latency["median_ns"]
    assert ran.meta["config"]["memory"] == "returned"


def test_cold_cache_is_recorded():
    ran = lane(write_lane(SUMS), "reduce_f32_9", "--cache", "cold", "--samples", "3")
    assert (ran.meta["config"]["cache"], ran.statuses) == ("cold", {"reduce_f32_9": "ok"})


def test_a_size_that_cannot_fit_is_refused_before_set_up():
    script = write_lane('lane.setup("matmul")(lambda job: os.abort())\n' + SUMS)
    rows = lane(script, "matmul_f32_4m", "reduce_f32_9").by_workload()
    assert "refused before allocating" in rows["matmul_f32_4m"]["note"]
    assert rows["reduce_f32_9"]["status"] == "ok"


def test_a_mistyped_workload_exits_2_with_the_nearest_names():
    ran = lane("torchlane", "matmull_f32_1024")
    assert (ran.status, ran.out) == (2, "")
    assert "Nearest: matmul_f32_1024" in ran.err


@pytest.mark.parametrize(
    "flags", [["--threads", "0"], ["--budget", "nan"], ["--samples", "x"], ["--trace", "no/t.json"]]
)
def test_bad_options_exit_2(flags):
    assert lane(write_lane(SUMS), "reduce_f32_9", *flags).status == 2


@pytest.mark.parametrize("name", LANES)
@pytest.mark.parametrize("flag", ["--help", "--list"])
def test_help_and_list_need_no_package_at_all(name, flag):
    ran = run(sys.executable, "-S", ROOT / "lanes" / f"{name}.py", flag)
    assert ran.status == 0
    assert "matmul_f32_1024" in ran.out


def test_a_missing_framework_exits_3_with_the_install_command():
    device = "class Gone(Device):\n    requires, install = ('gone',), 'pip install gone'\nlane = Lane('x', Gone)"
    ran = lane(write_lane("", head=device), "reduce_f32_9")
    assert (ran.status, ran.out) == (3, "")
    assert "pip install gone" in ran.err


@pytest.mark.parametrize(
    "name", ["asmlane", *(pytest.param(name, marks=pytest.mark.full) for name in LANES[:2])]
)
def test_a_missing_device_exits_3(name):
    ran = lane(name, "reduce_f32_9", "--device", "nonsense")
    assert (ran.status, ran.out, len(ran.err.splitlines())) == (3, "", 1)


@pytest.mark.parametrize(
    "ending",
    [
        signal.SIGINT,
        pytest.param(signal.SIGTERM, marks=pytest.mark.full),
        pytest.param(signal.SIGHUP, marks=pytest.mark.full),
        "closed pipe",
    ],
)
def test_being_stopped_leaves_whole_lines_and_no_process(ending):
    process = start(sys.executable, write_hanging_lane(), *BRIEF, "reduce_f32_9", "scan_f32_9")
    pids = hung_processes()
    printed = os.read(process.stdout.fileno(), 1 << 20)
    if ending == "closed pipe":
        process.stdout.close()
    else:
        process.send_signal(ending)
    assert process.wait(60) == 128 + (signal.SIGPIPE if ending == "closed pipe" else ending)
    assert len([json.loads(line) for line in printed.splitlines()]) == 5
    assert all_gone(pids)
    assert b"Traceback" not in process.stderr.read()


def test_a_worker_and_its_children_die_with_a_supervisor_that_is_killed():
    process = start(sys.executable, write_hanging_lane(), "scan_f32_9")
    pids = hung_processes()
    process.kill()
    assert all_gone(pids)


@pytest.mark.full
def test_a_lane_is_flagged_while_another_measures():
    process = start(sys.executable, write_hanging_lane(), "scan_f32_9")
    hung_processes()
    row = lane("mine.py", "reduce_f32_9").by_workload()["reduce_f32_9"]
    process.terminate()
    process.wait()
    assert "busy" in [flag["name"] for flag in row["flags"]]


@pytest.mark.parametrize("name", LANES)
def test_a_bare_script_on_stdin_says_to_bundle(name):
    ran = run(sys.executable, "-S", "-E", "-", stdin=(ROOT / "lanes" / f"{name}.py").read_bytes())
    assert ran.status != 0
    assert "versus bundle" in ran.err
