"""Running other programs, and ending them."""

import contextlib
import ctypes
import glob
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from lanekit.host.files import read

_PR_SET_CHILD_SUBREAPER = 36  # linux/prctl.h


class Process(Protocol):
    """What a driver needs of a `subprocess.Popen`. A forked worker is not its own child."""

    pid: int
    returncode: int | None

    def poll(self) -> int | None: ...
    def wait(self, timeout: float) -> int: ...


def output_of(*command: str) -> str | None:
    """What `command` prints, if it runs and succeeds."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()


def isolate(cores: Sequence[int] | None) -> None:
    """In a new child: lead a process group, so that its own children can be ended with it."""
    os.setpgrp()
    if cores:
        os.sched_setaffinity(0, cores)


def signal_group(process: Process, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def adopt_orphans() -> None:
    """On Linux, a descendant whose parent ends becomes this process's child, and not init's."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def children_of(pid: int) -> set[int]:
    """Only Linux lists them."""
    if lists := glob.glob(f"/proc/{pid}/task/*/children"):
        return {int(child) for path in lists for child in read(path).split()}
    stats = Path("/proc").glob("[0-9]*/stat")  # for a kernel that is built without those lists
    parents = {int(path.parent.name): read(path).rpartition(")")[2].split()[1:2] for path in stats}
    return {child for child, parent in parents.items() if parent == [str(pid)]}


def describe_exit(status: int | None) -> str:
    if status is None:
        return "does not end"
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    meaning = "probably out of memory" if -status == signal.SIGKILL else signal.strsignal(-status)
    return f"was killed by {name} ({meaning})"
