"""Real runs of a lane whose made-up library notes each of its imports."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lanekit.host.preloads import OWN_PRELOADS
from support.programs import BRIEF, all_gone, environment, versus, write_lane

ROUNDS = 4
LIBRARY = """
import os, threading, time
class Tensor: pass
SWITCH, PID = os.environ.get("SWITCH"), os.getpid()
print(PID, file=open("imports", "a"), flush=True)
time.sleep(0.3)  # its parent then serves for several rounds
"""
LANE = """
def reduce(x):
    return x.sum()
lane.kernel("reduce")(reduce)
state = [os.getpid(), tinygrad.PID, tinygrad.SWITCH, np.random.random(), os.environ.get("UNSET")]
print(json.dumps(state), file=open("workers", "a"), flush=True)
"""
HEAD = """
import json
os.environ.update(SWITCH="on", UNSET="yet")
import tinygrad
del os.environ["UNSET"]
lane = Lane("mine")
"""


def workers_of_a_run(more="", folder="site-packages", **env):
    """For each: its process, the one that imported the library, and what it saw."""
    Path(folder, "tinygrad").mkdir(parents=True)
    Path(folder, "tinygrad/__init__.py").write_text(LIBRARY + more)
    write_lane(LANE, head=HEAD)
    contender = " ".join(
        f"{k}={v}" for k, v in {**env, "PYTHONPATH": Path(folder).resolve()}.items()
    )
    ran = versus("run", f"{contender} mine.py", "-w", "reduce_f32_9", "--rounds", ROUNDS, *BRIEF)
    assert ran.status == 0, ran.err
    assert all_gone(Path("imports").read_text().split())
    return [json.loads(line) for line in Path("workers").read_text().splitlines()]


def parents_in_rows():
    (file,) = Path("results").glob("*/1-*.jsonl")
    rows = map(json.loads, file.read_text().splitlines())
    return [row["pairing"].get("parent") for row in rows if row.get("meta")]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_later_workers_are_forks_that_run_the_script_as_a_fresh_process_would():
    workers = workers_of_a_run()
    pids, importers, switches, draws, unset = zip(*workers)
    assert len(set(pids)) == len(set(draws)) == ROUNDS
    assert [pid == importer for pid, importer, *_ in workers] == [True] + [False] * (ROUNDS - 1)
    assert set(switches) == {"on"} and set(unset) == {None}
    # The rows put together just those rounds that had one parent.
    parents = parents_in_rows()
    assert parents[:2] == [None, 1]
    assert len(set(zip(parents, importers))) == len(set(parents)) == len(set(importers))


@pytest.mark.parametrize(
    "settings",
    [
        {"more": "threading.Thread(target=time.sleep, args=[600], daemon=True).start()"},
        {"more": "card = open('/dev/zero')"},
        {"folder": "checkout"},
        {"VERSUS_FORK": "0"},
    ],
    ids=["a thread", "a device", "code that may be edited", "switched off"],
)
def test_where_a_fork_is_unsafe_each_worker_has_made_its_own_import(settings):
    workers = workers_of_a_run(**settings)
    assert len({pid for pid, *_ in workers}) == ROUNDS
    assert all(pid == importer and switch == "on" for pid, importer, switch, *_ in workers)
    assert "folder" in settings or parents_in_rows() == [None] * ROUNDS


def test_a_lost_parent_costs_no_later_round():
    kills = "os.register_at_fork(before=lambda: len(open('workers').readlines()) == 2 and not os.path.exists('once') and (open('once', 'w'), os._exit(1)))"
    assert len(workers_of_a_run(kills)) == ROUNDS
    assert os.path.exists("once") or sys.platform != "linux"


def test_the_kits_own_modules_import_no_library_before_a_script_has_set_its_switches():
    imports = "; ".join(f"import {preload.module}" for preload in OWN_PRELOADS)
    code = f"import sys; {imports}; print(*sorted({{'numpy', 'torch'}} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment()) == b"\n"


def test_a_wrapper_that_hands_over_to_an_installed_library_runs_in_every_worker():
    Path("site-packages/tinygrad").mkdir(parents=True)
    Path("site-packages/tinygrad/__init__.py").write_text(LIBRARY)
    hands_over = "import sys; sys.path.insert(0, os.path.abspath('site-packages')); del sys.modules['tinygrad']; import tinygrad; tinygrad.SWITCH = 'wrapped'"
    workers = workers_of_a_run(hands_over, folder="wrapper")
    assert [switch for _, _, switch, *_ in workers] == ["wrapped"] * ROUNDS
