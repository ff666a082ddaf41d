"""Each file of a batch is used or named, and a missing package is nobody's wrong result."""

import json
from pathlib import Path

import numpy as np
import pytest

from lanekit.model.errors import BadReference, not_measured
from support.problems import FORWARD, write_problem, write_solution
from support.programs import BRIEF, versus
from versus import check
from versus.runs.contenders import resolve_all
from versus.runs.workloads import select_workloads

ABSENT = "package_that_is_absent"


def select(*patterns):
    return select_workloads(patterns, resolve_all(["s"], None, None, []))


def test_case_does_not_matter(capfd):
    write_problem("level1/5_UP.PY"), write_problem("level1/6_b.py"), write_problem("level1/7_c.py")
    names = ["5_up.py", "6_b.PY", "LEVEL_1_problem_7_sample_0_kernel.Py"]
    files = [Path(write_solution(f"s/{name}")).resolve() for name in names]
    chosen = select("level1")
    assert chosen.contenders[0].solutions == dict(zip(["5_UP", "6_b", "7_c"], map(str, files)))
    assert select("level1/5_UP.PY").workloads == ["5_UP"]
    assert "level1" not in capfd.readouterr().err


def test_a_file_that_seems_meant_is_named(capfd):
    write_problem("p/1_a.py", sizes="import shapes")
    write_solution("s/1_a.py", top="from kernels.gemm import gemm")
    meant = ["p/2_b.py.txt", "p/three", "p/more/4_d.py", "s/1_typo.py", "s/a/b/1_a.py", "s/1_a.cu"]
    for name in meant:
        write_problem(name)
    Path("p/5_empty.py").touch(), Path("p/6_link.py").symlink_to("nowhere")
    Path("s/kernels").mkdir()
    others = ["p/shapes.py", "p/README.md", "p/._1_a.py", "s/__init__.py", "s/kernels/gemm.py"]
    for name in others:
        Path(name).touch()
    assert select("p").workloads == ["1_a"]
    said = capfd.readouterr().err
    assert all(name[2:] in said for name in [*meant, "p/5_empty.py", "p/6_link.py"]), said
    assert not any(name[2:] in said for name in others), said


def test_a_glob_names_what_only_its_case_left_out(capfd):
    write_problem("p/1_a.py"), write_problem("p/5_UP.PY"), write_solution("s/1_a.py")
    assert select("p/*.py").workloads == ["1_a"] and "5_UP.PY" in capfd.readouterr().err


@pytest.mark.parametrize(("name", "at_fault"), [(ABSENT, "environment"), ("json.absent", None)])
def test_only_a_whole_package_can_be_missing(name, at_fault):
    with pytest.raises(ImportError) as raised:
        __import__(name)
    assert not_measured(raised.value).fields.get("at_fault") == at_fault


def test_a_reference_is_not_blamed_for_a_missing_package():
    with pytest.raises(BadReference, match=f"cannot run.*pip install {ABSENT}"):
        check(np.abs, lambda x: __import__(ABSENT), (np.ones(3),))


@pytest.mark.full
def test_a_missing_package_is_the_environments_fault():
    for name in ("1_right", "2_top", "3_forward"):
        write_problem(f"p/{name}.py")
    write_problem("p/4_problem.py", sizes=f"import {ABSENT}")
    write_solution("s/1_right.py"), write_solution("s/4_problem.py")
    write_solution("s/2_top.py", top=f"import {ABSENT}")
    write_solution("s/3_forward.py", forward=f"import {ABSENT}\n{FORWARD}")
    checked = versus("check", "s", "-w", "p")
    said = " ".join(checked.out.split())
    assert checked.status == 3 and said.count(f"pip install {ABSENT}") == 3, said
    assert "right on 1 of 3" in said and "2 lacking a package" in said and "fault" not in said
    ran = versus("run", "s", "-w", "p", "--rounds", "1", "--format", "json", *BRIEF)
    report = json.loads(ran.out)
    assert [fault["kind"] for fault in report["faults"]] == ["environment"] * 3
    assert report["batch"]["left_out"] == ["4_problem"]
