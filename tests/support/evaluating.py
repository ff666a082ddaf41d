"""Tiny problems and solutions as source text, and what an evaluator leaves behind."""

import contextlib
import textwrap
import time
from pathlib import Path

import psutil

from support.problems import _HEAD, SIZES, _module

QUICK = {"threads": 1, "precision": 1000, "time_limit": 0.01, "seed": 1}
_IMPORTS = f"{_HEAD}import ctypes, gc, os, signal, subprocess, sys, threading, time\n"


def problem(forward="x * 2", init="pass", sizes=SIZES, inputs="torch.rand(shape)"):
    functions = (
        f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return [features]\n"
    )
    return f"{_HEAD}{_module('Model', init, forward)}\n{sizes}\n{functions}"


def solution(forward="x + x", init="pass", top=""):
    return f"{_IMPORTS}{textwrap.dedent(top)}\n{_module('ModelNew', init, forward)}"


DOUBLE, RIGHT, WRONG = problem(), solution(), solution("x * 3")


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def noting(path, value="os.getpid()"):
    """A statement that adds a line to the file."""
    return f"print({value}, file=open({str(path)!r}, 'a'), flush=True)"


def noted(path):
    return list(map(int, Path(path).read_text().split())) if Path(path).exists() else []


def straying(path, work="time.sleep(0.05)"):
    """Defines `stray`, which starts an orphan in a session of its own, for two minutes at most."""
    return f"""
def stray():
    if child := os.fork():
        return os.waitpid(child, 0)
    os.setsid()
    if pid := os.fork():
        {noting(path, "pid")}
        os._exit(0)
    end = time.monotonic() + 120
    while time.monotonic() < end:
        {work}
    os._exit(0)
"""
