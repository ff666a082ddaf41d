"""The scheduler's counters, on a made-up process with 200 threads."""

import re
from collections import Counter

import pytest

from lanekit.host import counters

MS = 10**6


@pytest.fixture
def turn(monkeypatch):
    """Has the given threads run 10 ms and wait 1 ms. Returns the waiting, and the threads read."""
    threads, reads, watch = {thread: [0, 0] for thread in range(200)}, set(), counters.Counters()
    totals = Counter()

    def read(path):
        if not (found := re.search(r"task/(\d+)", path)):
            return ""
        reads.add(int(found[1]))
        return "{} {} 0".format(*threads[int(found[1])])

    def take(*working):
        growth = Counter()
        reads.clear()
        with watch.adding_to(growth):
            for thread in working:
                threads[thread][0] += 10 * MS
                threads[thread][1] += MS
            totals.update(wall_ns=11 * MS, cpu_ns=10 * MS * len(working))
        return growth["waited_ns"] // MS, len(reads)

    monkeypatch.setattr(counters, "read", read)
    monkeypatch.setattr(counters, "thread_ids", lambda: list(threads))
    monkeypatch.setattr(counters, "_totals", totals.copy)
    monkeypatch.setattr("threading.get_native_id", lambda: 0)
    return take


def test_sleeping_threads_are_read_only_in_the_first_turn(turn):
    assert [turn(0, 7) for _ in range(3)] == [(2, 200), (2, 2), (2, 2)]


def test_a_thread_that_begins_to_work_is_found(turn):
    assert [turn(0), *(turn(0, 9) for _ in range(3))] == [(1, 200), (1, 1), (2, 200), (2, 2)]
