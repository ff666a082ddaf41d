"""`versus.compare` and the machine's lock."""

import importlib
import os
import threading

import pytest

from lanekit.host.lock import HELD_VARIABLE, HardwareLock
from lanekit.runner.spawning import worker_environment
from support.comparing import timed
from versus import Undecided


def test_the_machine_is_waited_for_and_held(time, capfd):
    other, seen = HardwareLock(), set()
    assert other.acquire("someone else")
    freed = threading.Event()

    def free():
        while "waiting for someone else" not in capfd.readouterr().err:
            freed.wait(0.01)
        time.sleep(100)
        freed.set()
        other.release()

    def kernel(x):
        seen.add((freed.is_set(), other.acquire("someone else")))
        return time.costing(4, noise=0.1)(x)

    threading.Thread(target=free, daemon=True).start()
    result = timed({"a": kernel, "b": kernel})
    assert time.ns > 101.5e9  # the wait took nothing from the time limit
    with pytest.raises(Undecided):
        result.assert_not_slower("b", percent=0.01, time_limit=0.1)
    assert seen == {(True, False)}
    assert other.acquire("someone else") and HELD_VARIABLE not in os.environ
    other.release()


def test_a_comparison_inside_another_does_not_wait_for_it(time):
    inner = []

    def tuned(x):
        if not inner:
            # Not a global, or the digest of this function would take in all of versus.
            nested = importlib.import_module("versus").compare
            inner.append(nested({"a": time.costing(9)}, (x,), time_limit=0.01))
        return time.costing(9)(x)

    assert timed({"a": tuned}, time_limit=0.01)["a"].status == inner[0]["a"].status == "ok"


def test_a_comparison_in_a_worker_does_not_wait_for_its_driver(time, monkeypatch):
    driver = HardwareLock()
    assert driver.acquire("versus run")
    monkeypatch.setattr(os, "environ", worker_environment(threads=1))
    assert timed({"a": time.costing(9)}, time_limit=0.01)["a"].status == "ok"
    driver.release()
