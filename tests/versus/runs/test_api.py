"""`versus.run` as a library call."""

import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import collate
import versus
from support.programs import (
    COSTED,
    SUMS,
    all_gone,
    hung_processes,
    start,
    write_hanging_lane,
    write_lane,
)

W = "reduce_f32_99"
SHORT = {"rounds": 2, "budget": 0.01, "out": "out"}
ONCE = SHORT | {"rounds": 1}


def process_state():
    handlers = {number: signal.getsignal(number) for number in signal.Signals}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return handlers, blocked, sys.stdout, os.fstat(1).st_ino, dict(os.environ), sys.excepthook


def test_it_returns_results_and_leaves_the_callers_process_alone(capfd):
    write_lane(COSTED)
    before = process_state()
    results = versus.run(["COST=10 mine.py", "COST=30 mine.py"], W, **SHORT)
    assert process_state() == before
    assert capfd.readouterr().out == ""
    assert isinstance(results, collate.Results)
    comparison = results.report("kernel_ns").lines[0].comparisons[1]
    assert (comparison.ratio, comparison.paired_rounds) == (pytest.approx(3), 2)
    assert versus.load(results.folder).records() == results.records()


def test_it_runs_in_a_thread_and_frees_the_folder_for_a_resume():
    path, done = write_lane(SUMS), []
    thread = threading.Thread(target=lambda: done.append(versus.run(path, W, **ONCE)))
    thread.start()
    thread.join()
    assert versus.run("out", None, rounds=np.int64(1), resume=True).records() == done[0].records()
    with pytest.raises(ValueError, match="began with --rounds 1"):
        versus.run(resume=True, out="out", rounds=3)


def test_a_contender_that_cannot_run_is_a_warning_and_has_no_time():
    write_lane(SUMS)
    results = versus.run(["mine.py", "mine.py --device x"], W, **ONCE)
    assert [cell.status for cell in results.cells()[W]] == ["ok", "missing"]
    assert "did not start" in results.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rounds": 0}, "rounds is a whole number from 1"),
        ({"rounds": 2.5}, "rounds is a whole number from 1"),
        ({"budget": float("nan")}, "budget is from 0.001"),
        ({"timeout": "5"}, "timeout is from 0.001"),
        ({"workloads": "reduce_f33_9"}, "unknown workload"),
        ({"contenders": [len]}, "contenders are strings"),
        ({"contenders": "nothing.py"}, "nothing.py"),
    ],
)
def test_a_mistake_is_a_value_error_and_leaves_no_folder(arguments, message):
    write_lane(SUMS)
    with pytest.raises(ValueError, match=message):
        versus.run(**{"contenders": "mine.py", "workloads": W, **SHORT, **arguments})
    assert not Path("out").exists()


def test_ctrl_c_reaches_the_caller_and_ends_the_workers():
    write_hanging_lane()
    program = f"""
import versus
try: versus.run("mine.py", ["{W}", "scan_f32_9"], **{SHORT})
except KeyboardInterrupt: print(versus.load("out").cells()["{W}"][0].status)
"""
    process = start(sys.executable, "-c", program)
    pids = hung_processes()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=90)[0] == b"ok\n"
    assert all_gone(pids)
