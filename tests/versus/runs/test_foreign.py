"""Programs that only print rows, as contenders."""

from pathlib import Path

import pytest

from collate import load
from support.programs import versus, write_producer
from support.rows import stream, text_of

ROWS = text_of(stream("theirs", {"$1": 1000}, foreign=True, each={"own": 7}, own=7))


def test_a_number_too_large_for_a_float_is_stored_as_null():
    producer = write_producer(ROWS.replace('"own": 7', '"own": [1e999]'))
    assert versus("run", producer, "-w", "a_f32_1", "--rounds", "1", "--out", "out").status == 0
    (cell,) = load("out").cells()["a_f32_1"]
    assert (cell.median_ns, cell.first_row["own"]) == (1000, [None])


@pytest.mark.parametrize(
    ("good", "bad"), [('"flops": 1000', '"flops": 1e999'), ('"own": 7', '"own": ' + "9" * 400)]
)
def test_a_row_that_could_not_be_read_back_is_an_error_with_its_cause(good, bad):
    producer = write_producer(ROWS.replace(good, bad))
    ran = versus("run", producer, "-w", "a_f32_1", "--rounds", "1", "--out", "out")
    assert (ran.status, "printed a bad row" in ran.err, load("out").lost_rows) == (1, True, 0)


def test_a_round_is_one_run_however_many_workloads_it_has():
    flags = ["-w", "a_f32_1,b_f32_1,c_f32_1", "--rounds", "2", "--out", "out"]
    assert "2 runs" in versus("run", write_producer(ROWS), *flags, "--explain").out
    assert [column.runs for column in load("out").columns] == [2]


def test_a_cut_in_the_only_round_shows():
    versus("run", write_producer(ROWS), "-w", "a_f32_1,b_f32_1", "--rounds", "1", "--out", "out")
    (path,) = Path("out").glob("*.jsonl")
    path.write_text("".join(path.read_text().splitlines(True)[:5]))
    assert "lacks 1 of 2 results" in load("out").warnings[0]
