"""A crash counts against the kernel that caused it, however late it comes."""

import platform
from pathlib import Path

import pytest

from collate import load
from lanekit.runner.crash_blame import find_crashing_workloads
from support.programs import BRIEF, SUMS, lane, versus, write_lane

SCAN, REDUCE = "scan_f32_9", "reduce_f32_9"
# Its scan leaves damage, which ends the worker at the moment that AT names.
LATE = """
import weakref
from lanekit.devices.numpy.device import NumpyDevice

damaged = os.environ["AT"] == "every closing"

def at(*moments):
    if damaged and os.environ["AT"] in moments:
        os.abort()

class Late(NumpyDevice):
    def profile(self, call): at("profile")
    def close(self): at("closing", "every closing")

lane = Lane("mine", Late)

@lane.setup("scan")
def scan(job):
    def kernel(x):
        global damaged
        damaged = True
        return x.cumsum()
    weakref.finalize(kernel, at, "freeing")
    return kernel

@lane.setup("reduce")
def reduce(job):
    at("next set-up")
    return lambda x: at("next call") or x.sum()
"""


def cells(folder):
    return {name: cell for name, (cell,) in load(folder).cells().items()}


def alone(*names, **env):
    ran = lane("mine.py", *names, env=env)
    Path("rows.jsonl").write_text(ran.out)
    assert load("rows.jsonl").warnings == []
    return ran, cells("rows.jsonl")


def only_the_scan_failed(found):
    assert {name: cell.status for name, cell in found.items()} == {SCAN: "failed", REDUCE: "ok"}
    assert "SIGABRT" in found[SCAN].note and "out=True" in found[SCAN].note
    return "crashed" not in found[REDUCE].flag_names


@pytest.mark.parametrize("moment", ["freeing", pytest.param("closing", marks=pytest.mark.full)])
def test_a_crash_after_timing_leaves_no_time_in_the_rows(moment):
    write_lane(LATE)
    ran, found = alone(*([REDUCE, SCAN] if moment == "closing" else [SCAN, REDUCE]), AT=moment)
    assert ran.status == 1 and only_the_scan_failed(found)
    assert [row["status"] for row in ran.rows if row.get("workload") == SCAN] == ["failed"]


@pytest.mark.full
def test_a_crash_in_a_later_workload_withdraws_the_time_of_its_cause():
    write_lane(LATE)
    ran, found = alone(SCAN, REDUCE, AT="next call")
    assert ran.status == 1 and only_the_scan_failed(found)
    assert "withdrawn" in found[SCAN].note


@pytest.mark.full
def test_closing_counts_when_the_last_workload_is_unsupported():
    write_lane(LATE)
    assert alone(SCAN, "gelu_f32_9", AT="closing")[1][SCAN].status == "failed"


@pytest.mark.full
def test_a_device_that_never_closes_cleanly_costs_no_time():
    write_lane(LATE)
    assert alone(SCAN, AT="every closing")[0].status == 0


@pytest.mark.full
def test_a_crash_that_does_not_repeat_flags_the_second_attempt():
    body = """
        @lane.kernel("scan")
        def scan(x):
            if not os.path.exists("once"):
                open("once", "w")
                os.abort()
            return x.cumsum()
    """
    write_lane(body, head=f'lane = Lane("mine")\n{SUMS}')
    ran, found = alone(REDUCE, SCAN)
    assert (ran.status, "did not repeat" in ran.err) == (0, True)
    assert ["crashed" in cell.flag_names for cell in found.values()] == [False, True]


@pytest.mark.full
@pytest.mark.parametrize("moment", ["profile", "next set-up"])
def test_no_round_of_a_run_gives_the_kernel_a_time(moment):
    write_lane(LATE)
    write_lane(SUMS, "other.py", 'lane = Lane("other")')
    arguments = ["mine.py", "other.py", "-w", f"{SCAN},{REDUCE}", "--rounds", "2", "--out", "out"]
    assert versus("run", *arguments, *BRIEF, env={"AT": moment}).status == 1
    results = load("out")
    found = results.cells()
    assert results.warnings == []
    assert only_the_scan_failed({name: mine for name, (mine, _) in found.items()})
    mine, other = ({row["pair"] for row in cell.rows} for cell in found[REDUCE])
    assert mine == other and len(mine) == 2


@pytest.mark.full
def test_check_blames_the_same_kernel():
    write_lane(LATE)
    ran = versus("check", "mine.py", "-w", f"{SCAN},{REDUCE}", env={"AT": "closing"})
    lines = [line.split() for line in ran.out.splitlines() if "mine.py  " in line]
    assert {name: word for word, _, name in lines} == {SCAN: "WRONG", REDUCE: "right"}
    assert (ran.status, ran.out.splitlines()[-1]) == (1, "1 right, 1 wrong.")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it relies on glibc's checks")
def test_a_write_past_a_small_output_shows_although_its_block_is_cached():
    body = """
        @lane.kernel("scan")
        def scan(x):
            y = x.cumsum()
            ctypes.memset(y.ctypes.data + y.nbytes, 0x41, 8)
            return y
    """
    write_lane(body, head=f'lane = Lane("mine")\n{SUMS}')
    wrong, right = alone("scan_f32_34", REDUCE)[1].values()
    assert (wrong.median_ns, "out=True" in wrong.note, right.status) == (None, True, "ok")


def test_the_blame_names_every_cause_and_no_bystander():
    def after_a_or_c(names):
        return bool({"a", "c"} & set(names))

    assert find_crashing_workloads("d", list("abc"), False, after_a_or_c) == ["a", "c"]
    assert find_crashing_workloads("c", list("ab"), True, after_a_or_c) == ["c", "a"]
    assert find_crashing_workloads("d", list("abc"), False, lambda names: False) == []
    assert find_crashing_workloads("d", [], False, pytest.fail) == ["d"]


def test_a_kernel_that_crashes_now_and_then_keeps_its_blame():
    crashes = iter([False, True, True])
    assert find_crashing_workloads("b", ["a"], False, lambda names: next(crashes)) == ["b"]
