"""Running other programs, and ending them."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence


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


def signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    meaning = "probably out of memory" if -status == signal.SIGKILL else signal.strsignal(-status)
    return f"was killed by {name} ({meaning})"
