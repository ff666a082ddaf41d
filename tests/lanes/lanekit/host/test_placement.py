"""Threads that share a core are parted, and stay free to move."""

import os

import pytest

from lanekit.host import placement


@pytest.fixture
def moves(monkeypatch):
    def play(running, allowed):
        made = []
        monkeypatch.setattr(placement, "_running_threads", lambda _: running)
        monkeypatch.setattr(os, "sched_getaffinity", allowed.get, raising=False)
        monkeypatch.setattr(os, "sched_setaffinity", lambda *own: made.append(own), raising=False)
        placement.part_threads()
        return made

    return play


def test_each_extra_thread_gets_an_unused_core_and_its_freedom_back(moves):
    every = {0, 1, 2, 3}
    made = moves({10: 0, 11: 0, 12: 1, 13: 0}, dict.fromkeys(range(10, 14), every))
    assert made == [(11, {2}), (11, every), (13, {3}), (13, every)]


@pytest.mark.parametrize(
    ("running", "allowed"), [({10: 0, 11: 1}, {0, 1}), ({10: 0, 11: 0}, {0}), ({}, {0, 1})]
)
def test_threads_that_are_apart_or_pinned_stay_where_they_are(moves, running, allowed):
    assert moves(running, dict.fromkeys(running, allowed)) == []


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux lists threads")
def test_this_thread_is_seen_on_its_own_core():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {max(allowed)})
        assert max(allowed) in placement._running_threads(placement.thread_ids()).values()
    finally:
        os.sched_setaffinity(0, allowed)
