"""What else happened while samples were taken."""

import os
import resource
import time
from collections.abc import Mapping

from lanekit.host.clock import Clock
from lanekit.host.files import read

_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")


def counters() -> dict[str, int]:
    """Running totals. Those that the system lacks stay at zero."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    totals = read("/proc/stat").partition("\n")[0].split()
    return {
        "wall_ns": time.perf_counter_ns(),
        "cpu_ns": time.process_time_ns(),
        "faults": usage.ru_minflt + usage.ru_majflt,
        "waited_ns": _run_queue_ns(),
        "stolen_ns": int(totals[8]) * _TICK_NS // (os.cpu_count() or 1) if len(totals) > 8 else 0,
    }


def denied_ns(growth: Mapping[str, int], cores: int) -> int:
    """The waiting that others caused. Threads that fill every core wait only for each other."""
    return max(0, min(growth["waited_ns"], cores * growth["wall_ns"] - growth["cpu_ns"]))


def _run_queue_ns() -> int:
    """How long this process's threads were ready to run while something else had the core."""
    try:
        tasks = os.listdir("/proc/self/task")
    except OSError:
        return 0
    stats = (read(f"/proc/self/task/{task}/schedstat").split() for task in tasks)
    return sum(int(stat[1]) for stat in stats if len(stat) > 1)


def wait_until_idle(clock: Clock) -> None:
    """Let thread pools stop spinning: the oracle's BLAS would compete with the first samples."""
    for _ in range(100):
        used_ns = time.process_time_ns()
        clock.sleep(0.005)
        if time.process_time_ns() - used_ns < 1_000_000:
            return
