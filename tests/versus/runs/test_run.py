"""`versus run` on this machine, with real processes."""

import json
import os
import pty
import signal
import sys
from pathlib import Path

import pytest

from collate import load
from support.programs import (
    BRIEF,
    BY_COST,
    COSTED,
    ROOT,
    SUMS,
    VERSUS,
    VIA,
    all_gone,
    hung_processes,
    need,
    run,
    start,
    state_of,
    versus,
    write_hanging_lane,
    write_lane,
)  # fmt: skip
from support.traces import ranges_in

W = "reduce_f32_99"
SHORT = [*BRIEF, "--rounds", "2", "--out", "out"]
ONCE = [*BRIEF, "--rounds", "1", "--out", "out"]
CSV = ["--format", "csv"]


def stored(pattern="*"):
    return [
        json.loads(line)
        for path in sorted(Path("out").glob(f"{pattern}.jsonl"))
        for line in path.read_text().splitlines()
    ]


def test_a_run_pairs_fresh_processes_on_the_same_cores_and_collates_the_same_later():
    write_lane(SUMS + "open('pids', 'a').write(f'{os.getpid()} ')")
    flags = ["-w", W, "-w", "scan_f32_9", *SHORT, "--threads", "1"]
    ran = run(*VERSUS, "run", "./mine.py", "./mine.py", *flags)
    assert ran.status == 0, ran.err
    assert "./mine.py #1" in ran.out and "paired turns" in ran.out and "[4/4] round 2" in ran.err
    assert len(set(Path("pids").read_text().split())) == 4
    metas = [row for row in stored() if row.get("meta")]
    conditions = {(row["threads"], str(row["machine"]["allowed_cores"])) for row in metas}
    assert [(threads, "," in cores) for threads, cores in conditions] == [(1, False)]
    assert versus("collate", "out", "--strict").out == ran.out
    assert versus("validate", "out", "--strict").status == 0


@pytest.mark.full
@pytest.mark.parametrize(
    ("cost", "verdict", "status"),
    [(1020, "slower", 0), (1050, "slower", 1), (1000, "same", 0), (900, "faster", 0)],
)
def test_an_environment_switch_labels_the_columns_and_the_gate_judges_it(cost, verdict, status):
    write_lane(COSTED)
    ran = versus(
        "run",
        "COST=1000 ./mine.py",
        f"COST={cost} ./mine.py",
        "-w",
        W,
        *SHORT,
        *CSV,
        *BY_COST,
        "--fail-if-slower",
        "3",
    )
    line = ran.table[W, f"mine COST={cost}" if cost != 1000 else "mine #2"]
    assert (ran.status, line["verdict"], float(line["ratio"])) == (
        status,
        verdict,
        pytest.approx(cost / 1000),
    )


@pytest.mark.full
def test_a_contender_that_dies_or_is_wrong_costs_only_its_own_cells():
    write_lane(SUMS + 'lane.kernel("scan")(lambda x: x.cumsum())', "good.py", 'lane = Lane("good")')
    write_lane(
        'lane.kernel("reduce")(lambda x: os.abort() if len(x) == 99 else x.sum())\nlane.kernel("scan")(np.copy)'
    )
    ran = versus("run", "good.py", "mine.py", "-w", f"{W},scan_f32_9,reduce_f32_9", *SHORT, *CSV)
    assert ran.status == 1
    assert [line["status"] for line in ran.table.values()] == [
        "ok",
        "error",
        "ok",
        "failed",
        "ok",
        "ok",
    ]


@pytest.mark.full
def test_a_contender_that_cannot_start_shows_as_missing():
    write_lane(SUMS)
    ran = versus("run", "mine.py", "mine.py --device cuda", "-w", W, *ONCE, *CSV)
    assert (ran.status, [line["status"] for line in ran.table.values()]) == (3, ["ok", "missing"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["mine.py --nonsense"],
        ["mine.py", "-w", "nonsense"],
        ["mine.py scan_f32_9"],
        ["mine.py", "--metric", "x"],
    ],
)
def test_wrong_usage_exits_2_and_leaves_no_folder(arguments):
    write_lane(SUMS)
    assert versus("run", *arguments, *SHORT).status == 2
    assert not Path("out").exists()


@pytest.mark.full
def test_an_interrupted_run_keeps_its_rows_and_resumes():
    write_hanging_lane()
    write_lane(
        SUMS + "open('waiting', 'w').write(str(os.getpid()))", "other.py", 'lane = Lane("other")'
    )
    process = start(
        *VERSUS, "run", "mine.py", "TOKEN=hunter2 other.py", "-w", f"{W},scan_f32_9", *SHORT
    )
    pids = [*hung_processes(), int(Path("waiting").read_text())]
    assert state_of(pids[-1]) == "T"  # waiting workers are stopped
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert all_gone(pids)
    before = stored("1-*")
    assert "unfinished" in versus("collate", "out").err
    assert not [path for path in Path("out").iterdir() if "hunter2" in path.name + path.read_text()]

    Path("hang").unlink()
    assert versus("run", "mine.py", "-w", W, *SHORT).status == 2  # never overwritten
    assert "secrets" in versus("run", "--resume", "out").err
    assert (
        versus("run", "mine.py", "TOKEN=hunter2 other.py", "--resume", "--out", "out").status == 0
    )
    results = load("out")
    assert stored("1-*")[: len(before)] == before
    assert ([cells[0].runs for cells in results.cells().values()], results.warnings) == ([2, 2], [])


@pytest.mark.full
def test_a_second_run_waits_for_the_first_and_says_so():
    write_hanging_lane()
    first = start(*VERSUS, "run", "mine.py", "-w", "scan_f32_9", *SHORT)
    hung_processes()
    second = start(*VERSUS, "run", "mine.py", "-w", W, *BRIEF, "--rounds", "1")
    assert b"waiting for versus run" in second.stderr.readline()
    assert "busy" in versus("run", "mine.py", "-w", W, *BRIEF, "--rounds", "1", "--no-wait").out
    first.terminate()
    assert (first.wait(60), second.wait(60)) == (143, 0)


@pytest.mark.full
def test_a_device_that_will_not_open_twice_makes_processes_alternate():
    head = """
import fcntl
from lanekit.devices.numpy.device import NumpyDevice
class Card(NumpyDevice):
    def __init__(self, options):
        super().__init__(options)
        self.card = open("card", "w")
        fcntl.flock(self.card, fcntl.LOCK_EX | fcntl.LOCK_NB)
lane = Lane("mine", Card)"""
    write_lane(SUMS, head=head)
    ran = versus("run", "mine.py", "mine.py", "-w", W, *SHORT)
    assert ran.status == 0, ran.err
    assert "whole processes alternated" in ran.out


def test_too_little_memory_for_all_at_once_makes_processes_alternate():
    head = "from lanekit.devices.numpy.device import NumpyDevice\nclass Small(NumpyDevice):\n    free_bytes = lambda self: 1000\nlane = Lane('mine', Small)"
    write_lane(SUMS, head=head)
    assert "do not fit in memory" in versus("run", "mine.py", "mine.py", "-w", W, *ONCE).err


@pytest.mark.full
def test_both_examples_run_and_the_c_lane_validates_and_pairs():
    assert run(need("cc"), "-O2", ROOT / "examples/c_lane.c", "-lm", "-o", "c_lane").status == 0
    assert (
        versus(
            "validate", "--strict", "-", stdin=run("./c_lane", "matmul_f32_64").out.encode()
        ).status
        == 0
    )
    Path("versus.toml").write_text('[contenders.loops]\ncommand = ["./c_lane", "{workload}"]')
    ran = versus(
        "run",
        ROOT / "examples/my_lane.py",
        "loops",
        "-w",
        "matmul_f32_64,softmax_f32_9x9,nbody_f32_9",
        *SHORT,
        *CSV,
    )
    assert "only prints rows" in ran.err
    assert [line["status"] for line in ran.table.values()] == [
        "ok",
        "ok",
        "ok",
        "error",
        "unsupported",
        "error",
    ]
    line = ran.table["matmul_f32_64", "loops"]
    assert (line["paired_rounds"], line["foreign"]) == ("2", "True")


@pytest.mark.full
def test_two_checkouts_have_their_commits_recorded():
    write_lane("from library import total\nlane.kernel('reduce')(total)")
    commits, toml = [], ""
    for name in ("old", "new"):
        Path(name).mkdir()
        Path(name, "library.py").write_text(f"total = lambda x: x.sum()  # {name}")
        git = [need("git"), "-C", name, "-c", "user.name=x", "-c", "user.email=x@example.com"]
        commits += [
            run(*git, *words).out.strip()
            for words in (["init"], ["add", "."], ["commit", "-m", "x"], ["rev-parse", "HEAD"])
        ][-1:]
        toml += f'[contenders.{name}]\nlane = "mine.py"\ncheckout = "{name}"\npython = "{sys.executable}"\n'
    Path("versus.toml").write_text(toml)
    assert versus("run", "old", "new", "-w", W, *ONCE).status == 0
    assert [(c.label, c.meta["commits"]["checkout"]) for c in load("out").columns] == list(
        zip(("old", "new"), commits)
    )


def test_a_terminal_gets_a_live_display_with_time_remaining():
    write_lane(SUMS)
    ours, theirs = pty.openpty()
    command = [*VERSUS, "run", "mine.py", "-w", "reduce_f32_{7,8,9}", *ONCE]
    process = start(*command, stderr=theirs, env={"TERM": "xterm"})
    assert process.wait(60) == 0
    drawn = os.read(ours, 1 << 16).decode()
    assert " left" in drawn and "\x1b[2K" in drawn


@pytest.mark.full
def test_real_frameworks_share_one_trace():
    contenders = ["torch --device cpu", "tiny --device cpu"]
    ran = versus(
        "run",
        *contenders,
        "-w",
        "matmul_f32_64",
        *BRIEF,
        "--rounds",
        "1",
        "--trace",
        "t.json",
        *CSV,
    )
    assert [line["status"] for line in ran.table.values()] == ["ok", "ok"], ran.err
    assert sorted(event["pid"] for event in ranges_in("t.json") if event["cat"] == "kernel") == [
        1,
        2,
    ]


@pytest.mark.full
def test_training_runs_report_how_far_parameters_are_apart():
    ran = versus(
        "run",
        "torch --device cpu",
        "tiny --device cpu",
        "-w",
        "ppo_f32_32",
        *BRIEF,
        "--rounds",
        "1",
        "--out",
        "out",
        "--timeout",
        "300",
    )
    apart = stored("2-*")[-1]["parameters_apart"]
    assert [gap["steps"] for gap in apart] == [3, 23]
    assert 0 < apart[0]["rel_l2"] < 1e-3
    assert "parameters apart" in ran.out and "snapshots" not in json.dumps(stored())


@pytest.mark.full
def test_doctor_says_what_is_ready_and_how_to_get_the_rest():
    ran = versus("doctor")
    assert ran.status == 0
    assert [line.split()[:2] for line in ran.out.splitlines() if line[2] != " "][1:3] == [
        ["torch", "ready"],
        ["tiny", "ready"],
    ]


@pytest.mark.full
def test_resuming_keeps_the_launcher_and_refuses_other_settings():
    write_lane(COSTED)
    via = f"{VIA} COST=1000"
    assert versus("run", "mine.py", "-w", W, *SHORT, "--via", via).status == 0
    (path,) = Path("out").glob("*.jsonl")
    path.write_text("".join(path.read_text().splitlines(True)[:5]))
    assert versus("run", "--resume", "--out", "out", "--rounds", "3").status == 2
    ran = versus("run", "mine.py", "--resume", "--out", "out", *CSV, *BY_COST, env={"COST": "9"})
    assert [(x["median_ns"], x["runs"]) for x in ran.table.values()] == [("1000000", "2")]


def test_a_foreign_producer_that_dies_after_its_rows_is_reported():
    Path("late.sh").write_text(
        f"#!/bin/sh\nhead -5 {ROOT}/fixtures/original-torch-cpu.jsonl\nexit 9"
    )
    Path("late.sh").chmod(0o755)
    ran = versus("run", "./late.sh", "-w", "matmul_f32_256", *SHORT)
    assert (ran.status, "exited with status 9" in ran.err) == (1, True)


@pytest.mark.parametrize("flags", [["--trace", "out/1-mine-py.jsonl"], ["-o", "out/run.json"]])
def test_no_output_replaces_the_runs_own_files(flags):
    write_lane(SUMS)
    assert versus("run", "mine.py", "-w", W, *SHORT, *flags).status == 2


@pytest.mark.full
@pytest.mark.parametrize("mode", [[], ["--alternate"]])
def test_a_contenders_own_samples_and_budget_outrank_the_runs(mode):
    write_lane(SUMS)
    contenders = ["mine.py --samples 7 --budget 0.01", "mine.py --budget 0.01"]
    flags = ["-w", W, "--budget", "100000", "--rounds", "1", *CSV, *mode]
    first, second = run(*VERSUS, "run", *contenders, *flags, timeout=120).table.values()
    assert (first["samples"], second["paired_rounds"]) == ("7", "1")
