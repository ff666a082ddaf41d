"""`versus check` gives rows, and so every format."""

import json
from pathlib import Path

import pytest

import collate
from support.programs import SUMS, versus, write_lane

LANE = SUMS + 'lane.kernel("scan")(lambda x: x.cumsum() + 1)'
WORKLOADS = ["-w", "reduce_f32_64,scan_f32_64,copy_f32_8"]
VERDICTS = {"reduce_f32_64": "right", "scan_f32_64": "failed", "copy_f32_8": "unsupported"}


def test_a_script_gets_the_verdicts_alone_on_stdout():
    ran = versus("check", write_lane(LANE), *WORKLOADS, "--format", "json", "--seed", "7")
    results = json.loads(ran.out)["results"]
    assert {result["workload"]: result["status"] for result in results} == VERDICTS
    assert ran.status == 1 and "1 right, 1 wrong, 1 skipped." in ran.err
    assert results[0]["math"] == "f32"
    (row,) = results[0]["rows"]
    assert row["seed"] == 7 and row["calls_checked"] >= 100
    assert not [name for name in row if name.endswith("_ns")]
    assert not Path("results").exists()


def test_its_rows_are_valid_and_take_nothing_from_a_time():
    lane = write_lane(LANE)
    assert "1 right" in versus("check", lane, *WORKLOADS, "-o", "checked.jsonl").out
    checked = collate.load("checked.jsonl")
    assert not checked.lost_rows and not checked.warnings
    assert {record["workload"]: record["status"] for record in checked.records()} == VERDICTS
    table = versus("collate", "checked.jsonl").out
    assert "checked and not timed" in table and "wins" not in table
    assert versus("collate", "checked.jsonl", "--fail-if-slower", "5").status == 1

    versus("run", lane, "-w", "reduce_f32_64", "--rounds", "1", "--budget", "0.01", "--out", "run")
    cells = collate.load("checked.jsonl", "run").cells()["reduce_f32_64"]
    (timed,) = (cell for cell in cells if cell.median_ns)
    assert "incomplete" not in timed.flag_names


@pytest.mark.parametrize("output", ["mine.py", "nowhere/verdicts.csv", "chart.png"])
def test_an_output_that_cannot_be_written_is_refused_first(output):
    lane = write_lane(LANE)
    before = lane.read_text()
    ran = versus("check", lane, *WORKLOADS, "-o", output)
    assert (ran.status, ran.out, lane.read_text()) == (2, "", before)
