"""`make setup`, with a made-up pip that only notes what it is asked."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.programs import ROOT, need, need_python, run

pytestmark = pytest.mark.full
MADE_UP_TORCH = """
import os, types
__version__ = os.environ.get("VERSION", "2.11.0+cu130")
cuda = types.SimpleNamespace(is_available=lambda: "HAS_GPU" in os.environ)
backends = types.SimpleNamespace(mps=cuda)
"""


@pytest.fixture(autouse=True)
def _checkout():
    shutil.copytree(ROOT / "scripts", "scripts")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    Path("pip.py").write_text("import sys; print(*sys.argv[3:], file=open('pip.log', 'a'))")


def make(*variables, **env):
    Path("pip.log").write_text("")
    ran = run(need("make"), "setup", *variables, env={"PYTHONPATH": "", "MAKEFLAGS": "", **env})
    return ran, Path("pip.log").read_text()


def in_venv(code):
    return run(".venv/bin/python", "-c", code, env={"PYTHONPATH": ""}).out.strip()


def test_an_old_python_is_refused_and_what_it_left_is_replaced():
    old = need_python("3.9")
    ran, _ = make(PYTHON=old)
    assert ran.status and "PYTHON=python3.12" in ran.err and not Path(".venv").exists()
    run(old, "-m", "venv", "--without-pip", ".venv")  # as the first release would have
    assert make(f"PYTHON={sys.executable}")[0].status == 0
    assert (
        in_venv("import sys; print(sys.version)") == sys.version and Path(".venv-previous").exists()
    )
    assert make(f"PYTHON={sys.executable}")[1] == ""
    Path("pyproject.toml").touch()
    assert "torch" in make(PYTHON=old)[1]  # with its own Python


@pytest.mark.parametrize("python", ["3.10", "3.11"])
def test_each_python_has_one_pin_of_the_extras_and_asks_for_jax_only_from_3_11(python):
    ran = run(need("make"), "--dry-run", "setup-extras", env={"MAKEFLAGS": ""})
    asked = shlex.split(ran.out.partition("-c constraints.txt")[2].partition("\n")[0])
    pins = Path("constraints.txt").read_text().splitlines()[1:]

    def names(lines):
        here = {"python_version": python}
        return [x.name for x in map(Requirement, lines) if not x.marker or x.marker.evaluate(here)]

    assert ("jax" in names(asked)) == (python != "3.10")
    assert all(names(pins).count(name) == 1 for name in [*names(asked), "triton"])


def test_a_python_whose_torch_has_a_gpu_lends_it():
    run(sys.executable, "-m", "venv", "--without-pip", "theirs")
    (package := next(Path("theirs").glob("lib/*/site-packages")) / "torch").mkdir()
    (package / "__init__.py").write_text(MADE_UP_TORCH)
    theirs, where = "PYTHON=theirs/bin/python", "import torch; print(torch.__path__[0])"
    assert "torch" not in make(theirs, HAS_GPU="1")[1] and in_venv(where) == str(package.resolve())
    Path("constraints.txt").touch()
    assert "dev" in (asked := make()[1]) and "torch" not in asked and in_venv(where)
    assert "torch" in make(theirs, "TORCH=pinned", HAS_GPU="1")[1]
    assert "torch" in make(theirs)[1]
    assert "torch" not in make(theirs, "TORCH=own")[1]
    assert "torch" in make("PYTHON=.venv/bin/python", "TORCH=pinned")[1]
    assert "torch" in make(theirs, HAS_GPU="1", VERSION="2.1.0")[1]
