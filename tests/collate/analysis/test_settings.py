"""The best setting of a sweep, and the fields that spare a reader from parsing names."""

from collate import load
from support.programs import versus
from support.rows import paired_run, stream, swept_run, write

A = "matmul_f32_8x16x32"


def test_records_have_the_parts_of_a_workload_and_the_swept_options():
    path = write("a.jsonl", swept_run({8: 900, 16: 300}, [A, "scan_f16_4k"]))
    first, second, third, _ = load(path).records("latency")
    fields = ("kind", "dtype", "dims", "dim_0", "dim_2", "sweep_block", "best_setting")
    assert [first[name] for name in fields] == ["matmul", "f32", (8, 16, 32), 8, 32, 8, False]
    assert [third[name] for name in fields] == ["scan", "f16", (4096,), 4096, None, 8, False]
    assert (second["name"], second["best_setting"]) == ("mine.py block=16", True)
    line = versus("collate", path, "--format", "csv").table[A, "mine block=16"]
    assert [line[name] for name in fields] == ["matmul", "f32", "8x16x32", "8", "32", "16", "True"]


def test_the_best_setting_need_not_beat_the_baseline():
    library = paired_run({"library": [[10]] * 4}, [A])
    path = write("a.jsonl", library, swept_run({8: 900, 16: 300}, [A], first_slot=1))
    found = [(r["winner"], r["best_setting"]) for r in load(path).records("latency")]
    assert found == [(True, None), (False, False), (False, True)]


def test_settings_that_tie_have_no_best():
    records = load(write("a.jsonl", swept_run({8: 900, 16: 900}, [A]))).records("latency")
    assert [record["best_setting"] for record in records] == [False, False]


def test_a_workload_of_another_producer_has_no_parts():
    (record,) = load(write("a.jsonl", stream("t", {"theirs": 5}))).records("latency")
    assert (record["kind"], record["dims"], "dim_0" in record) == (None, None, False)
