"""What else happened while samples were taken."""

import contextlib
import os
import resource
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping

from lanekit.host.clock import Clock
from lanekit.host.files import read
from lanekit.host.placement import thread_ids

_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_WORKING_SHARE = 0.02  # a thread that ran for less of a turn only woke from a pause
_EXPLAINED_SHARE = 0.75  # of the CPU time; below 1, as a running thread's count lags by a tick


class Counters:
    """A framework may keep hundreds of sleeping threads, and reading them all takes most of a turn.

    So only those that worked are read, until some of the process's CPU time is not theirs.
    """

    def __init__(self) -> None:
        self.working: list[int] | None = None  # None stands for every thread

    def waited_ns(self) -> int:
        """How long the working threads have waited for a core, since they began."""
        return sum(waiting_ns for _, waiting_ns in _schedules(self.working).values())

    @contextlib.contextmanager
    def adding_to(self, growth: Counter[str]) -> Iterator[None]:
        """Counters that the system lacks stay at zero."""
        threads, stolen_ns = _schedules(self.working), _stolen_ns()
        before = _totals()
        yield
        added = _totals() - before
        added["stolen_ns"], ran_ns = _stolen_ns() - stolen_ns, {}
        for thread, (running_ns, waiting_ns) in _schedules(self.working).items():
            ran_before_ns, waited_before_ns = threads.get(thread, (0, 0))
            ran_ns[thread] = running_ns - ran_before_ns
            added["waited_ns"] += waiting_ns - waited_before_ns
        growth += added
        if self.working is None:
            least_ns = _WORKING_SHARE * added["wall_ns"]
            worked = {thread for thread, ns in ran_ns.items() if ns > least_ns}
            self.working = sorted({*worked, threading.get_native_id()})
        elif sum(ran_ns.values()) < _EXPLAINED_SHARE * added["cpu_ns"]:
            self.working = None


def _totals() -> Counter[str]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return Counter(
        wall_ns=time.perf_counter_ns(),
        cpu_ns=time.process_time_ns(),
        faults=usage.ru_minflt + usage.ru_majflt,
    )


def _stolen_ns() -> int:
    totals = read("/proc/stat").partition("\n")[0].split()
    return int(totals[8]) * _TICK_NS // (os.cpu_count() or 1) if len(totals) > 8 else 0


def _schedules(threads: list[int] | None) -> dict[int, tuple[int, int]]:
    """How long each has run, and how long it was ready while something else had the core."""
    paths = {thread: f"/proc/self/task/{thread}/schedstat" for thread in threads or thread_ids()}
    stats = {thread: read(path).split() for thread, path in paths.items()}
    return {thread: (int(stat[0]), int(stat[1])) for thread, stat in stats.items() if len(stat) > 1}


def denied_ns(growth: Mapping[str, int], cores: int) -> int:
    """The waiting that others caused. Threads that fill every core wait only for each other."""
    return max(0, min(growth["waited_ns"], cores * growth["wall_ns"] - growth["cpu_ns"]))


def wait_until_idle(clock: Clock) -> None:
    """Let thread pools stop spinning: the oracle's BLAS would compete with the first samples."""
    for _ in range(100):
        used_ns = time.process_time_ns()
        clock.sleep(0.005)
        if time.process_time_ns() - used_ns < 1_000_000:
            return
