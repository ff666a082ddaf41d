"""A folder with several samples of a problem."""

import contextlib
import json
from pathlib import Path

import pytest

from collate import load
from lanekit.model.errors import UsageError
from support.problems import write_problem, write_solution
from support.programs import BRIEF, VIA, versus
from versus.runs.contenders import resolve_all
from versus.runs.folder import RunFolder
from versus.runs.resume import apply_named_contenders
from versus.runs.samples import gaps_in, places_of
from versus.runs.sweeps import MOST_CONTENDERS, swept
from versus.runs.workloads import select_workloads


def write_samples(numbers_by_problem, wrong=()):
    for problem, numbers in numbers_by_problem.items():
        write_problem(f"level1/{problem}_p.py")
        for number in numbers:
            parts = {"forward": "self.gemm(x)"} if (problem, number) in wrong else {}
            write_solution(f"s/level_1_problem_{problem}_sample_{number}_kernel.py", **parts)


def plan_of(*written, sweep=None, **keywords):
    contenders = swept(resolve_all(list(written), None, None, []), sweep or {})
    return select_workloads(["level1"], contenders, **keywords)


def test_each_sample_number_is_a_contender():
    write_samples({1: [10, 2], 2: [10, 7], 3: [], 4: []}), write_solution("s/3_p.py")
    plan = plan_of("s", "torch")
    assert [(c.slot, c.written, list(c.solutions)) for c in plan.contenders] == [
        (0, "s sample 2", ["1_p", "3_p"]),
        (1, "s sample 7", ["2_p"]),
        (2, "s sample 10", ["1_p", "2_p"]),
        (3, "torch", []),
    ]
    assert plan.contenders[2].solutions["2_p"].endswith("problem_2_sample_10_kernel.py")
    gaps = {(0, "2_p"), (1, "1_p"), (1, "3_p"), (2, "3_p"), (1, "4_p"), (2, "4_p")}
    assert gaps_in(plan) == gaps


def test_one_sample_of_each_problem_is_one_contender_whatever_its_number():
    write_samples({1: [0], 2: [5], 3: []})
    plan = plan_of("s")
    assert [(c.written, c.sample, len(c.solutions)) for c in plan.contenders] == [("s", None, 2)]
    assert not gaps_in(plan)


def test_of_two_files_with_one_number_the_first_is_taken(capfd):
    write_samples({1: [0, 1]})
    assert len(plan_of("s").contenders) == 2 and not capfd.readouterr().err
    write_solution("s/level1/level_1_problem_1_sample_1_kernel.py")
    assert len(plan_of("s").contenders) == 2
    assert "the first of each is taken" in capfd.readouterr().err


def test_samples_are_not_held_to_the_limit_of_a_sweep():
    write_samples({1: range(MOST_CONTENDERS + 1)})
    contenders = plan_of("s", sweep={"math": ["f32", "tf32"]}).contenders
    assert places_of(contenders) == [0] * (MOST_CONTENDERS + 1) + [1] * (MOST_CONTENDERS + 1)
    assert len({contender.sweep.lane for contender in contenders}) == MOST_CONTENDERS + 1


def test_every_shard_has_the_same_contenders():
    write_samples({1: [0, 1], 2: [3]})
    first, second = (plan_of("torch", "s", shard=f"{i}/2").contenders for i in (1, 2))
    assert [c.written for c in first] == [c.written for c in second] and len(first) == 4


def test_a_run_is_resumed_with_its_contenders_as_they_were_typed():
    write_samples({1: [0, 1]})
    typed = ["API_TOKEN=hunter2hunter2 s", "s", "s", "torch"]
    plan = plan_of(*typed)
    RunFolder.create(Path("out"), plan).close()
    with contextlib.closing(RunFolder.reopen(Path("out"))) as folder:
        with pytest.raises(UsageError, match="s s torch; name the same"):
            apply_named_contenders(folder, resolve_all(["s"], None, None, []))
        apply_named_contenders(folder, resolve_all(typed, None, None, []))
        assert folder.plan.contenders == plan.contenders


@pytest.mark.full
def test_a_check_judges_every_sample_and_its_rows_say_the_same():
    write_samples({1: [0, 4], 2: [4]}, wrong=[(1, 0)])
    Path("s/level_1_problem_2_sample_5_kernel.py").touch()  # a generation that failed
    ran = versus("check", "s", "-w", "level1", "--via", VIA, "-o", "rows.jsonl")
    assert ran.status == 1 and "2 right, 1 wrong, 1 error." in ran.out, ran.out
    for said in (ran.out, versus("collate", "rows.jsonl").out):
        assert "s has pass@1 50% and pass@2 100%, with 2 of 4" in " ".join(said.split())


@pytest.mark.full
def test_many_samples_alternate_and_a_cut_run_is_resumed():
    write_samples({1: range(9)}, wrong=[(1, number) for number in range(6)])
    command = ["run", "s", "torch --device cpu", "-w", "level1", "--rounds", "1", *BRIEF]
    command += ["--baseline", "torch --device cpu", "--out", "out", "--format", "json"]
    ran = versus(*command)
    assert "9 samples are too many to keep in memory together" in ran.err, ran.err
    batch = json.loads(ran.out)["batch"]
    assert batch["baseline"] == "torch"
    assert batch["contenders"][0]["pass_at_k"]["by_problem"] == {"1_p": {"samples": 9, "right": 3}}
    Path("out/9-s-sample-8.jsonl").unlink()
    resumed = json.loads(versus(*command, "--resume").out)["batch"]
    assert resumed["contenders"][0]["pass_at_k"] == batch["contenders"][0]["pass_at_k"]
    assert not load("out").warnings
