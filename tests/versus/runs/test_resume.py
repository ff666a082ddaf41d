"""`--resume` loses no row, and counts none twice."""

import resource
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

from collate import load
from lanekit.host.lock import HardwareLock
from support.programs import (
    BRIEF,
    BY_COST,
    COSTED,
    SUMS,
    VERSUS,
    VIA,
    all_gone,
    eventually,
    hung_processes,
    run,
    start,
    state_of,
    versus,
    write_hanging_lane,
    write_lane,
    write_producer,
)
from support.rows import stream, text_of

W = "reduce_f32_99"
SHORT = ["-w", W, *BRIEF, "--rounds", "2", "--out", "out"]


def rounds_in(folder):
    """For each column: its runs, its cell's runs, and the rounds that pair it with the first."""
    results = load(folder)
    (line,) = results.report().lines
    return [
        (column.runs, cell.runs, comparison.paired_rounds)
        for column, cell, comparison in zip(results.columns, line.cells, line.comparisons)
    ]


@pytest.mark.full
@pytest.mark.parametrize("lines_left", [6, 8])
def test_a_half_written_round_counts_once(lines_left):
    write_lane(SUMS)
    versus("run", "mine.py", "mine.py", *SHORT)
    second = Path("out/2-mine-py.jsonl")
    lines = second.read_text().splitlines(True)
    second.write_text("".join(lines[:lines_left]) + lines[lines_left][:50])
    assert versus("run", "--resume", "out").status == 0
    assert (rounds_in("out"), load("out").warnings) == ([(2, 2, 0), (2, 2, 2)], [])


@pytest.mark.full
def test_a_contender_that_starts_only_on_resuming_does_not_double_the_others():
    write_lane(SUMS)
    flags = [*SHORT, "--rounds", "1"]
    write_lane(SUMS + "os.path.exists('ready') or os._exit(1)", "late.py")
    assert versus("run", "mine.py", "late.py", *flags).status == 3
    Path("ready").touch()
    assert versus("run", "--resume", "out").status == 0
    assert rounds_in("out") == [(1, 1, 0), (1, 1, 1)]


def test_a_contender_without_a_file_is_missed_only_where_the_folder_is_named():
    producer = write_producer(text_of(stream("theirs", {W: 1000}, foreign=True)))
    versus("run", producer, f"A=1 {producer}", *SHORT)
    Path("out/2-A=1-producer-sh.jsonl").unlink()
    assert load("out").warnings == [
        "A=1 ./producer.sh has no rows in out; `versus run --resume --out out` completes it"
    ]
    assert load("out/1-producer-sh.jsonl").warnings == []


@pytest.mark.full
def test_secrets_in_options_are_stored_nowhere_and_come_back_when_named_again():
    check = "assert 'hunter2' in sys.argv and os.environ['MY_KEY'] == 'hunter3'\n"
    write_lane("lane.option('--api-token')\n" + check + SUMS)
    via = f"{VIA} MY_KEY=hunter3"
    typed = ["mine.py --api-token hunter2", "--via", via]
    first = versus("run", *typed, *SHORT)
    (path,) = Path("out").glob("*.jsonl")
    path.write_text("".join(path.read_text().splitlines(True)[:5]))
    assert "secrets are not stored" in versus("run", "--resume", "out").err
    again = versus("run", *typed, "--resume", "--out", "out")
    assert (first.status, again.status, rounds_in("out")) == (0, 0, [(2, 2, 0)])
    stored = "".join(path.name + path.read_text() for path in Path("out").iterdir())
    assert "hunter" not in stored + first.out + first.err + again.out + again.err


@pytest.mark.full
@pytest.mark.parametrize("driver", ["run", "alone"])
def test_ctrl_z_frees_the_machine_and_fg_finishes(driver):
    write_hanging_lane()
    command = [*VERSUS, "run", "mine.py", *SHORT, "-w", "scan_f32_9"]
    if driver == "alone":
        command = [sys.executable, "mine.py", *BRIEF, W, "scan_f32_9"]
    process, lock = start(*command), HardwareLock()
    try:
        pids = hung_processes()
        process.send_signal(signal.SIGTSTP)
        assert eventually(lambda: state_of(process.pid) == "T") and all_gone(pids)
        assert lock.acquire("another run")
    finally:
        Path("hang").unlink()
        lock.release()
        process.send_signal(signal.SIGCONT)
    printed, _ = process.communicate(timeout=90)
    Path("alone.jsonl").write_bytes(printed)
    results = load("out" if driver == "run" else "alone.jsonl")
    runs = [cells[0].runs for cells in results.cells().values()]
    assert (process.returncode, results.warnings) == (0, [])
    assert runs == ([2, 2] if driver == "run" else [1, 1])


@pytest.mark.full
@pytest.mark.parametrize("is_on_path", [False, True])
def test_a_full_disk_names_the_file_and_the_pasted_hint_finishes_the_run(is_on_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:" * is_on_path + "/usr/bin:/bin")
    write_lane(COSTED)
    Path("versus.toml").write_text(
        '[contenders.slow]\nlane = "mine.py"\nenv = {COST = 90, MY_TOKEN = "hunter2"}'
    )
    out = "it's $HOME `x`"
    contenders = ["COST=10 mine.py", f"PADDING=/{'x' * 20_000} slow"]  # the second fills up first
    command = [*VERSUS, "run", *contenders, *SHORT, "--out", out, *BY_COST, "--fail-if-slower", "3"]
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (86_500, 86_500))
    process = start(*command, "-o", "r.md", "--no-wait", preexec_fn=limit)
    printed = process.communicate(timeout=90)[1].decode()
    assert (process.returncode, f"versus: {out}/2-" in printed) == (1, True), printed
    assert [cell.runs for cell in load(out).cells()[W]] == [1, 1]
    (hint,) = [line for line in printed.splitlines() if " run --resume " in line]
    assert hint.startswith("  versus run") == is_on_path
    pasted = run("sh", "-c", hint)
    assert pasted.status == 1 and "1 surely slower" in Path("r.md").read_text(), pasted.err
    assert rounds_in(out) == [(2, 2, 0), (2, 2, 2)]
