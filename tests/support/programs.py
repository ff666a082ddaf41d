"""Running the product as a user does."""

import contextlib
import csv
import importlib.util
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).resolve().parents[2]
VERSUS = [sys.executable, "-m", "versus"]
BRIEF = ["--budget", "0.01"]


def lacking(what):
    """Skip on a user's machine; CI must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin") or lacking(program)


def need_module(name):
    return importlib.util.find_spec(name) or lacking(f"{name}, which `make setup-extras` installs")


def need_python(version):
    found = [
        *Path.home().glob(f".pyenv/versions/{version}.*/bin/python"),
        shutil.which(f"python{version}"),
    ]
    return str(found[0] or lacking(f"Python {version}"))


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line, parse_constant=pytest.fail) for line in self.out.splitlines()]

    @property
    def meta(self):
        return self.rows[0]

    def by_workload(self, metric="latency_ns"):
        return {row["workload"]: row for row in self.rows if row.get("metric") == metric}

    @property
    def statuses(self):
        return {name: row["status"] for name, row in self.by_workload().items()}

    @property
    def timers(self):
        """What sampled `kernel_ns`. On a noisy machine, a device's time may give way, flagged."""
        return {
            "device" if any(flag["name"] == "timer-gap" for flag in row["flags"]) else row["timer"]
            for row in self.by_workload("kernel_ns").values()
            if row["status"] == "ok"
        }

    @property
    def table(self):
        """The CSV's lines by workload and contender: latency, unless it has one other metric."""
        lines = list(csv.DictReader(io.StringIO(self.out)))
        metrics = {line["metric"] for line in lines}
        lines = [line for line in lines if len(metrics) == 1 or line["metric"] == "latency_ns"]
        return {(line["workload"], line["contender"]): line for line in lines}


def environment(env=None):
    paths = filter(None, [str(ROOT / "lanes"), str(ROOT), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **(env or {})}


def run(*command, env=None, stdin=b"", timeout=600):
    done = subprocess.run(
        list(map(str, command)),
        input=stdin,
        capture_output=True,
        env=environment(env),
        timeout=timeout,
    )
    return _ran(done.returncode, done.stdout, done.stderr)


def _ran(status, out, err):
    ran = Ran(status, out.decode(), err.decode(errors="replace"))
    assert "Traceback (most recent" not in ran.err, ran.err
    return ran


def start(*command, env=None, **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(list(map(str, command)), env=environment(env), **{**pipes, **settings})


def lane(script, *arguments, python=sys.executable, **settings):
    path = ROOT / "lanes" / f"{script}.py" if str(script).isalpha() else script
    return run(python, path, *BRIEF, *arguments, **settings)


def versus(*arguments, env=None, stdin=b""):
    """The command, in this process. `run(*VERSUS, ...)` starts it as a program."""
    from typer.testing import CliRunner  # the GPU tests run where Typer is not installed

    from versus.commands.app import app

    words = list(map(str, arguments))
    with (
        _captured(1) as out,
        _captured(2) as err,
        _signal_handlers_restored(),
        mock.patch.dict(os.environ, environment(env)),
        mock.patch.object(sys, "argv", [str(ROOT / "versus/__main__.py"), *words]),
    ):
        done = CliRunner().invoke(app, words, stdin, catch_exceptions=False, prog_name="versus")
    return _ran(done.exit_code, out + done.stdout_bytes, err + done.stderr_bytes)


@contextlib.contextmanager
def _captured(fd):
    """Yield bytes that get all that is written to `fd`, which CliRunner does not see."""
    written, original = bytearray(), os.dup(fd)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), fd)
        try:
            yield written
        finally:
            os.dup2(original, fd)
            os.close(original)
        file.seek(0)
        written += file.read()


@contextlib.contextmanager
def _signal_handlers_restored():
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def write_lane(body, name="mine.py", head='lane = Lane("mine")'):
    imports = "import ctypes, os, signal, sys, time\nimport numpy as np\nfrom lanekit import *\n"
    path = Path(name).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{imports}{head}\n{textwrap.dedent(body)}\nlane.main()\n")
    return path


SUMS = 'lane.kernel("reduce")(lambda x: x.sum())\n'
# By its device's timer, a call takes COST microseconds. Reports show that under BY_COST.
COSTED = """
class Costed(Device):
    has_timer = True
    info = DeviceInfo("made-up", "other")
    def upload(self, host, dtype): return host.copy()
    def refill(self, buffer, host): return host.copy()
    def download(self, buffer): return np.array(buffer)
    def device_time_ns(self, call):
        call()
        return 1000 * int(os.environ["COST"])

lane = Lane(lane.system, Costed)
lane.kernel("reduce")(lambda x: x.sum())
"""
BY_COST = ["--metric", "kernel_ns"]
# Its scan notes its process id and a child's in `marks`, and then hangs while `hang` exists.
HANGS = (
    SUMS
    + """
@lane.kernel("scan")
def scan(x):
    if os.path.exists({hang!r}):
        import subprocess
        child = subprocess.Popen(["sleep", "600"])
        open({marks!r} + ".tmp", "w").write(f"{{os.getpid()}} {{child.pid}}")
        os.rename({marks!r} + ".tmp", {marks!r})
        ctypes.PyDLL(None).sleep(600)
    return x.cumsum()
"""
)


def write_hanging_lane():
    Path("hang").touch()
    return write_lane(HANGS.format(hang=os.path.abspath("hang"), marks=os.path.abspath("marks")))


def eventually(condition, limit_s=90):
    deadline = time.monotonic() + limit_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def hung_processes():
    eventually(Path("marks").exists)
    return [int(pid) for pid in Path("marks").read_text().split()]


def state_of(pid):
    with contextlib.suppress(subprocess.CalledProcessError):
        return subprocess.check_output(["ps", "-o", "stat=", "-p", str(pid)], text=True)[0]
    return "Z"


def all_gone(pids):
    return eventually(lambda: all(state_of(pid) == "Z" for pid in pids))


def write_producer(rows, name="producer.sh"):
    """A foreign program that prints `rows`, with the workload it is given in place of $1."""
    Path(name).write_text(f"#!/bin/sh\ncat <<END\n{rows}END\n")
    Path(name).chmod(0o755)
    return f"./{name}"


# A launcher under which python3 is this Python.
VIA = f"env PATH={Path(sys.executable).parent}:/usr/bin:/bin"
