"""People see the names that they typed, and data keeps its labels."""

import pytest

from collate import load
from support.rows import stream, write


def typed(written, slot=0, run="r", system="t", **meta):
    pairing = {"run": run, "round": 0, "slot": slot, "mode": "turns", "contender": written}
    return stream(system, {"scan_f32_9": 100}, pairing=pairing, **meta)


def called(*streams):
    return [(column.name, column.label) for column in load(write("a.jsonl", *streams)).columns]


def test_a_contender_keeps_its_typed_name_and_its_label():
    assert called(
        typed("t", config={"mode": "eager"}),
        typed("t --mode compile", 1, config={"mode": "compile"}),
        typed("tiny", 2, system="tinygrad"),
    ) == [("t", "t mode=eager"), ("t --mode compile", "t mode=compile"), ("tiny", "tinygrad")]


def test_a_label_that_the_user_gave_is_the_name():
    assert called(typed("t --label old", label="old"), typed("main", 1, label="trunk")) == [
        ("old", "old"),
        ("trunk", "trunk"),
    ]


def test_names_that_were_typed_twice_are_told_apart():
    assert [name for name, _ in called(typed("./t.py"), typed("./t.py", 1))] == [
        "./t.py #1",
        "./t.py #2",
    ]
    apart = called(typed("./t.py", host="a"), typed("./t.py", run="later", host="b"))
    assert [name for name, _ in apart] == ["./t.py@a", "./t.py@b"]


def test_an_option_that_is_named_as_its_lane_is_said_once():
    lanes = (stream("fn", {"scan_f32_9": 1}, config={"fn": value}) for value in ("old", "new"))
    assert called(*lanes) == [("fn=old", "fn fn=old"), ("fn=new", "fn fn=new")]


@pytest.mark.parametrize("baseline", ["tiny", "tinygrad"])
def test_either_names_the_baseline(baseline):
    results = load(write("a.jsonl", typed("t"), typed("tiny", 1, system="tinygrad")))
    assert results.report(baseline=baseline).baseline.system == "tinygrad"
