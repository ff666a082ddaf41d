"""`versus run` without --rounds, with real processes. Costs are made up, so no timing decides."""

import json
from pathlib import Path

import pytest

from collate import load
from support.programs import BRIEF, BY_COST, COSTED, SUMS, VERSUS, VIA, run, versus, write_lane

W = "reduce_f32_99"
OUT = ["--out", "out"]
LONG = ["--time-limit", "600"]
# Counts this lane's processes. One that is also slow to start gets rounds of several passes.
NUMBERED = """
open("started", "a").write(".")
process = os.path.getsize("started")
"""


def stored(pattern="*"):
    files = sorted(Path("out").glob(f"{pattern}.jsonl"))
    return [json.loads(line) for path in files for line in path.read_text().splitlines()]


def words(ran):
    return " ".join(ran.out.split())


@pytest.mark.full
def test_it_stops_at_its_precision_and_collates_the_same_later():
    write_lane(COSTED)
    ran = versus(
        "run", "COST=100 mine.py", "COST=102 mine.py", "-w", W, *BY_COST, *BRIEF, *LONG, *OUT
    )
    assert ran.status == 0, ran.err
    assert "1.020×" in ran.out and "over 8 rounds" in words(ran)
    assert "when every ratio was known to ±0.5%" in words(ran)
    assert versus("collate", "out", "--strict", *BY_COST).out == ran.out
    assert versus("validate", "out", "--strict").status == 0
    assert versus("run", "--resume", *OUT, *BY_COST).out == ran.out
    refused = versus("run", "--resume", *OUT, "--rounds", "9")
    assert refused.status == 2 and "began without --rounds" in refused.err


@pytest.mark.full
@pytest.mark.parametrize("where", [[], ["--via", VIA]])
def test_a_run_that_ran_out_of_time_goes_on_until_its_gate_decides(where):
    write_lane(COSTED)
    contenders = ["COST=100 mine.py", "COST=110 mine.py"]
    asked = [*OUT, *BY_COST, "--fail-if-slower", "3"]
    ran = versus("run", *contenders, "-w", W, *where, "--time-limit", "0.001", *asked)
    assert (
        ran.status == 1
        and "Gate undecided" in ran.out
        and "at the time limit" in words(ran)
        and "--resume --out out --time-limit" in ran.out
    )
    ran = versus("run", "--resume", *LONG, *OUT, *BY_COST)
    assert ran.status == 1 and "1 surely slower" in ran.out and "over 4 rounds" in words(ran)
    assert versus("collate", "out", *asked[2:]).out == ran.out


def test_rounds_and_a_goal_exclude_each_other():
    ran = versus("run", "asm", "--rounds", "2", "--precision", "1")
    assert ran.status == 2 and "use one or the other" in ran.err


@pytest.mark.full
def test_passes_share_their_rounds_processes_and_make_one_set_of_rows():
    write_lane(NUMBERED + "time.sleep(0.5)\n" + SUMS + 'lane.kernel("scan")(np.cumsum)')
    ran = versus("run", "mine.py", "-w", W, "-w", "scan_f32_9", *LONG, *OUT)
    assert ran.status == 0 and Path("started").stat().st_size == 6
    rows = stored()
    own = [row for row in rows if (row.get("workload"), row.get("metric")) == (W, "latency_ns")]
    assert len(own) == 6 and any("passes" in row for row in own)
    assert all(len(row["turns_ns"]) >= 4 * row.get("passes", 1) for row in own)
    assert all(row["depth"] > 1 for row in rows if row.get("metric") == "pipeline_ns")


@pytest.mark.full
def test_a_kernel_that_is_wrong_in_one_pass_of_a_later_process_has_no_time():
    body = """
time.sleep(0.5)
set_ups = []

@lane.setup("reduce")
def reduce(job):
    set_ups.append(1)
    is_wrong = process > 2 and len(set_ups) == 2
    return Kernel(lambda x: x.sum() + np.float32(is_wrong))
"""
    write_lane(NUMBERED + body)
    ran = versus("run", "mine.py", "-w", W, *LONG, *OUT)
    assert ran.status == 1 and load("out").cells()[W][0].status == "failed"
    assert [row["status"] for row in stored() if "status" in row][-1] == "failed"


@pytest.mark.full
def test_more_contenders_and_rounds_share_the_first_ones_references():
    own = """
# Noise may make a later round look fast enough to be searched for a cache, on new inputs.
from lanekit.verify import verifier
verifier.CACHE_RATIO *= float("inf")

@kind(size="N", inputs={"x": "N"})
def doubled(x):
    if x.dtype == np.float64:
        open("references", "a").write(".")
    return 2 * x

lane = Lane("mine")
lane.kernel("doubled")(lambda x: x + x)
"""
    write_lane(own, head="")
    counts = []
    for contenders, rounds in ((1, "1"), (2, "3")):
        Path("references").write_text("")
        lanes = ["mine.py --seed 1"] * contenders
        ran = versus("run", *lanes, "-w", "doubled_f32_64", "--rounds", rounds, *BRIEF)
        assert ran.status == 0, ran.err
        counts.append(Path("references").stat().st_size)
    # Before its own first run in float32, each contender has the reference build its tables.
    assert 5 < counts[0] <= counts[1] <= counts[0] + 1


@pytest.mark.full
def test_a_module_that_is_edited_between_rounds_gets_every_check_again():
    Path("helper.py").write_text("def total(x): return x.sum()\n")
    body = """
if process == 2:  # right on the timed inputs, and on nothing much larger
    open("helper.py", "w").write("def total(x): return x.clip(-1, 1).sum()\\n")

@lane.setup("reduce")
def reduce(job):
    import helper
    return Kernel(helper.total)
"""
    write_lane(NUMBERED + body)
    ran = versus("run", "mine.py", "-w", W, "--rounds", "3", *BRIEF, *OUT)
    assert ran.status == 1 and "FAILED" in ran.out


@pytest.mark.full
def test_a_module_that_changes_for_every_process_does_not_keep_a_round_going():
    body = """
open("helper.py", "w").write(f"NUMBER = {process}\\n")

@lane.setup("reduce")
def reduce(job):
    import helper
    return Kernel(lambda x: x.sum())
"""
    write_lane(NUMBERED + body)
    write_lane(SUMS, "other.py")
    ran = run(*VERSUS, "run", "other.py", "mine.py", "-w", W, "--rounds", "3", *BRIEF, timeout=120)
    assert ran.status == 0 and Path("started").stat().st_size <= 5
