"""--sweep makes contenders."""

from pathlib import Path

import pytest

from support.programs import BRIEF, BY_COST, COSTED, SUMS, versus, write_lane
from versus.runs.contenders import resolve_all
from versus.runs.sweeps import swept, values_in

BLOCKED = f'lane.option("--block-size", type=int, default=1)\n{SUMS}'


def written(contenders, *sweeps):
    write_lane(BLOCKED)
    made = swept(resolve_all(contenders, None, None, []), values_in(sweeps))
    assert [own.slot for own in made] == list(range(len(made)))
    return [own.written for own in made]


def test_only_a_lane_that_has_the_option_is_swept():
    write_lane(SUMS, "plain.py")
    assert written(["torch", "plain.py", "mine.py"], "block_size=16..32") == [
        "torch", "plain.py", "mine.py --block-size=16", "mine.py --block-size=32",
    ]  # fmt: skip
    assert written(["asm", "torch"], "mode=eager,compile") == [
        "asm", "torch --mode=eager", "torch --mode=compile",
    ]  # fmt: skip


def test_several_make_a_grid_and_capitals_are_a_variable():
    assert written(["mine.py"], "threads=1,2", "BEAM=0,2") == [
        "BEAM=0 mine.py --threads=1", "BEAM=2 mine.py --threads=1",
        "BEAM=0 mine.py --threads=2", "BEAM=2 mine.py --threads=2",
    ]  # fmt: skip


def test_a_variable_that_a_script_names_is_swept_only_there():
    write_lane(COSTED, "costed.py")
    assert written(["asm", "costed.py"], "COST=1") == ["asm", "COST=1 costed.py"]


def test_a_contender_that_sets_the_option_stays_as_the_baseline():
    assert written(["mine.py --block-size 8", "mine.py"], "block-size=4") == [
        "mine.py --block-size 8", "mine.py --block-size=4",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("contender", "sweeps", "cause"),
    [
        ("torch", ["block=1,2"], "no option --block in torch"),
        ("mine.py", ["block"], "NAME=A,B,C"),
        ("mine.py", ["block=1,,2"], "NAME=A,B,C"),
        ("mine.py", ["a=1", "a=2"], "twice"),
        ("mine.py", ["a=1..1m", "b=1..1m"], "441 contenders"),
        ("mine.py", ["API_TOKEN=hunter2"], "secret"),
        ("mine.py --threads 1", ["threads=1,2"], "already set"),
    ],
)
def test_a_mistake_is_named(contender, sweeps, cause):
    with pytest.raises(ValueError, match=cause):
        written([contender], *sweeps)


def test_a_sweep_is_measured_named_and_resumed():
    write_lane(COSTED)
    command = ["run", "mine.py", "--sweep", "COST=90,10", "-w", "reduce_f32_{8,16}", *BRIEF]
    command += [*BY_COST, "--rounds", "1", "--out", "out", "--format", "csv"]
    ran = versus(*command)
    assert ran.status == 0, ran.err
    assert [(line["name"], line["median_ns"]) for line in ran.table.values()] == 2 * [
        ("mine.py COST=90", "90000"), ("mine.py COST=10", "10000"),
    ]  # fmt: skip
    assert versus(*command, "--resume").out == ran.out
    assert "keeps its --sweep" in versus("run", "--resume", "out", "--sweep", "COST=5").err


def test_an_option_that_a_users_lane_lacks_is_wrong_usage():
    write_lane(BLOCKED)
    ran = versus("run", "mine.py", "--sweep", "blok=1,2", "-w", "reduce_f32_8", "--out", "out")
    assert (ran.status, "--blok" in ran.err, Path("out").exists()) == (2, True, False)
