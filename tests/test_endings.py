"""Ctrl-C at the start, and a stdout that cannot be written. `run` fails on any traceback."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import BRIEF, ROOT, SUMS, VERSUS, run, start, write_lane
from support.rows import ORIGINAL

# Ctrl-C arrives when the module in INTERRUPT is first imported.
INTERRUPTING = """
import os, signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == os.environ["INTERRUPT"]:
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder())
"""
TORCHLANE = [sys.executable, ROOT / "lanes/torchlane.py"]


@pytest.mark.parametrize(
    ("command", "module"),
    [
        ([*VERSUS, "run", "torch"], "typer"),
        ([*VERSUS, "run", "torch"], "collate.analysis.columns"),
        ([*VERSUS, "run", "torch"], "versus.runs.coordinator"),
        (TORCHLANE, "lanekit.devices.base"),
        ([sys.executable, "mine.py"], "lanekit.runner.alone"),
    ],
)
def test_ctrl_c_during_start_up_prints_nothing(command, module):
    write_lane(SUMS)
    Path("sitecustomize.py").write_text(INTERRUPTING)
    paths = os.pathsep.join(map(str, [Path.cwd(), ROOT, ROOT / "lanes"]))
    ran = run(*command, env={"PYTHONPATH": paths, "INTERRUPT": module})
    assert (ran.status in (130, -signal.SIGINT), ran.err) == (True, "")


COMMANDS = {
    "collate": [*VERSUS, "collate", ORIGINAL],
    "list": [*VERSUS, "list"],
    "help": [*VERSUS, "--help"],
    "lane": [sys.executable, "mine.py", "reduce_f32_9", *BRIEF],
    "lane's list": [*TORCHLANE, "--list"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_closed_stdout_is_one_line_and_a_closed_pipe_none(name):
    write_lane(SUMS)
    ran = run("sh", "-c", shlex.join(map(str, COMMANDS[name])) + " >&-")
    (line,) = ran.err.splitlines()
    assert (ran.status, line.endswith("stdout: it is closed")) == (1, True)
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*COMMANDS[name], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.communicate(timeout=60)[1], process.returncode in (1, 141)) == (b"", True)


def test_a_run_that_writes_a_file_needs_none_of_the_standard_streams():
    write_lane(SUMS)
    command = [*VERSUS, "run", "mine.py", "-w", "reduce_f32_9", *BRIEF, "--rounds", "1", "--strict"]
    assert run("sh", "-c", shlex.join(command) + " -o r.csv <&- >&- 2>&-").status == 0
    assert ",ok," in Path("r.csv").read_text()
