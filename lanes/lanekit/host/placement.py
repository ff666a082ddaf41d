"""Giving each running thread of this process a core of its own.

A worker wakes while its driver still has a core, so two of its threads can land on one. Linux
takes many milliseconds to part them, which is most of a turn.
"""

import contextlib
import os
from functools import partial

from lanekit.host.files import read
from lanekit.model.undo import Undo

_CORE = 36  # in /proc/PID/task/TID/stat, after the name


def part_threads(threads: list[int] | None = None) -> None:
    """Move threads that share a core to unused ones. Each keeps the cores that it is allowed."""
    running = _running_threads(threads or thread_ids())
    used, seen = set(running.values()), set()
    for thread, core in running.items():
        if core in seen:
            with contextlib.suppress(OSError):  # it may have ended
                allowed = os.sched_getaffinity(thread)
                if unused := allowed - used:
                    used.add(target := min(unused, key=lambda other: abs(other - core)))
                    os.sched_setaffinity(thread, {target})
                    os.sched_setaffinity(thread, allowed)
        seen.add(core)


def keep_cores(undo: Undo) -> None:
    """Save each thread's allowed cores, since `part_threads` pins a thread for a moment."""

    def allow(thread: int, cores: set[int]) -> None:
        with contextlib.suppress(OSError):
            if os.sched_getaffinity(thread) != cores:
                os.sched_setaffinity(thread, cores)

    for thread in thread_ids():
        with contextlib.suppress(OSError):
            undo.append(partial(allow, thread, os.sched_getaffinity(thread)))


def thread_ids() -> list[int]:
    """This process's threads. Only Linux lists them."""
    try:
        return [int(name) for name in os.listdir("/proc/self/task")]
    except OSError:
        return []


def _running_threads(threads: list[int]) -> dict[int, int]:
    """The core of each of `threads` that is running now."""
    stats = {t: read(f"/proc/self/task/{t}/stat").rpartition(")")[2].split() for t in threads}
    return {thread: int(stat[_CORE]) for thread, stat in stats.items() if stat[:1] == ["R"]}
