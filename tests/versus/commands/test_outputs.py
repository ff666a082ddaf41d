"""No output replaces an input, however either is spelled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support.programs import SUMS, VERSUS, environment, lane, write_lane
from support.rows import stream, write
from versus.commands.app import app
from versus.runs import coordinator

W = "reduce_f32_9"
RUN = f"run ./mine.py -w {W}"
PROBLEM = "class Model: pass\ndef get_inputs(): pass\ndef get_init_inputs(): pass\n"


@pytest.fixture(autouse=True)
def files(monkeypatch):
    def measure(*_):
        raise SystemExit("it measures")

    monkeypatch.setattr(coordinator.Coordinator, "run", measure)
    monkeypatch.setattr("versus.commands.terminal.raise_on_stop_signals", lambda: None)
    write_lane(f"import helper\nlane.option('--table')\nSIZES = 'sizes.json'\n{SUMS}")
    for folder in ("pkg", "old", f"dump/{W}"):
        os.makedirs(folder)
    texts = {
        "helper.py": "import pkg.inner",
        "pkg/inner.py": "#",
        "sizes.json": "[]",
        "table.csv": "1",
        "kernel.cu": "//",
        "named.cfg": "",
        "versus.toml": "",
        "report.md": "an old report",
        "1_P.py": PROBLEM,
        "solution.py": "class ModelNew: pass",
        "old/run.json": "{}",
        f"dump/{W}/k.c": "//",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    write("old/1-a.jsonl", stream("a", {W: 5}))
    write("rows.jsonl", stream("a", {W: 5}))
    os.symlink("mine.py", "soft.md")
    os.symlink(".", "here")
    for name, link in (("mine.py", "hard"), ("pkg/inner.py", "inner"), ("1_P.py", "problem")):
        os.link(name, f"{link}.md")
    os.link("rows.jsonl", "rows.md")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"{RUN} {option} {name}"
            for option in ("-o", "--trace")
            for name in (
                "mine.py", "here/pkg/../mine.py", "soft.md", "hard.md", "helper.py", "inner.md",
                "sizes.json", "kernel.cu", "versus.toml", "old/1-a.jsonl", "old/run.json",
            )
        ),
        f"run './mine.py --table=table.csv' -w {W} -o table.csv",
        f"{RUN} --config named.cfg -o named.cfg",
        f"{RUN} -o new.json --trace here/new.json",
        f"{RUN} --out new -o new",
        f"{RUN} --out new -o here/new/run.json",
        f"{RUN} --out new --trace new/1-mine-py.jsonl",
        f"{RUN} --out mine.py",
        "run solution.py -w 1_P.py -o problem.md",
        "run solution.py -w 1_P.py -o solution.py",
        "collate rows.jsonl -o rows.md",
        "collate rows.jsonl -o mine.py",
        "collate rows.jsonl -o old/1-a.jsonl",
        "diff old rows.jsonl -o here/old/run.json",
        "diff old rows.jsonl -o rows.jsonl",
    ],
)  # fmt: skip
def test_a_command_refuses_before_it_measures(command, capfd):
    before = contents()
    assert CliRunner().invoke(app, command).exit_code == 2
    assert "versus: " in capfd.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("options", ["-o report.md", "--out new -o new/a.md --trace sub.json"])
def test_an_earlier_report_may_be_replaced(options):
    Path("sub.json").touch()
    assert "it measures" in CliRunner().invoke(app, f"{RUN} {options}").output


@pytest.mark.parametrize(
    "options",
    [
        "--trace hard.md",
        "--event-log table.csv --table table.csv",
        "--trace new --event-log ./new",
        f"--dump-kernels dump --table dump/{W}/k.c",
    ],
)
def test_a_lane_alone_refuses_too(options):
    before = contents()
    ran = lane("mine.py", W, *options.split(), env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert (ran.status, ran.out, contents()) == (2, "", before)


@pytest.mark.parametrize("command", [[*VERSUS, "bundle", "mine.py"], [sys.executable, "mine.py"]])
def test_stdout_is_not_added_to_an_input(command):
    with open("helper.py", "a") as file:
        assert subprocess.run(command, stdout=file, env=environment()).returncode == 2
    assert Path("helper.py").read_text() == "import pkg.inner"


def test_a_bare_collate_says_which_files_it_read(capfd):
    CliRunner().invoke(app, "collate")
    assert capfd.readouterr().err == "Read rows.jsonl\n"
    os.remove("rows.jsonl")
    os.renames("old", "results/newest")
    CliRunner().invoke(app, "collate")
    assert capfd.readouterr().err.startswith("Read results/newest/1-a.jsonl\n")
