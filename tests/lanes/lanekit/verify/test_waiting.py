"""Work that a call leaves undone, on a made-up device with a simulated clock."""

import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from lanekit import Device, DeviceInfo, Lane
from lanekit.devices import arrays
from lanekit.host.clock import Clock
from lanekit.model.errors import WrongResult
from lanekit.model.turn import DISPATCH, LATENCY, PIPELINE, TurnRequest
from support.in_process import measurement_of

LAUNCH_NS, WORK_NS = 10_000, 1_000_000


@dataclass
class Future:
    values: np.ndarray
    ready_ns: int = 0
    owed_ns: int = 0  # work that starts only when it is asked for
    is_on_host: bool = False


def measure(*, lazy=False, copy_ns=20_000, work_ns=WORK_NS, caches=False, grow_ns=0, **hooks):
    class Futures(Device):
        info = DeviceInfo("made-up", "other")
        now_ns = busy_until_ns = most_results = 0

        def upload(self, host, dtype):
            return Future(host.copy())

        def refill(self, buffer, host):
            return Future(host.copy(), is_on_host=caches)

        def download(self, buffer):
            finish(self, buffer)
            Futures.now_ns += 0 if buffer.is_on_host else copy_ns
            buffer.is_on_host = caches
            return buffer.values.copy()

    def finish(_, future):
        Futures.now_ns = max(Futures.now_ns, future.ready_ns) + future.owed_ns
        future.owed_ns = 0

    def sleep(seconds):
        Futures.now_ns += int(seconds * 1e9)

    results = weakref.WeakValueDictionary()

    def scan(x):
        values = x.values.cumsum()
        results[id(values)] = values
        Futures.now_ns += LAUNCH_NS + grow_ns * (len(results) > Futures.most_results)
        Futures.most_results = max(Futures.most_results, len(results))
        if lazy:
            return Future(values, owed_ns=work_ns)
        Futures.busy_until_ns = max(Futures.busy_until_ns, Futures.now_ns) + work_ns
        return Future(values, Futures.busy_until_ns)

    Futures.asynchronous = hooks.get("asynchronous", False)
    if hooks.get("waits"):
        Futures.wait_for_result = finish
    lane = Lane("test", Futures)
    lane.kernel("scan")(scan)
    measurement = measurement_of(lane, "scan_f32_9", clock=Clock(lambda: Futures.now_ns, sleep))
    measurement.prepare(0)
    return measurement


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("hooks", [{}, {"asynchronous": True}, {"waits": True}])
def test_a_download_that_hides_the_work_is_refused_with_the_remedy(hooks, lazy):
    with pytest.raises(WrongResult, match=r"before its work is done.*`asynchronous = True`"):
        measure(lazy=lazy, **hooks)


def test_work_that_takes_no_longer_than_a_copy_cannot_hide_in_it():
    with pytest.raises(WrongResult, match="before its work is done"):
        measure(copy_ns=5 * WORK_NS)


def test_a_little_lazy_work_are_refused():
    with pytest.raises(WrongResult, match="before its work is done"):
        measure(lazy=True, copy_ns=2000, work_ns=150_000)


def test_a_result_that_says_it_is_not_ready_is_refused_however_short_the_work(monkeypatch):
    assert measure(work_ns=1).turn(TurnRequest(LATENCY, 1)).samples_ns == [LAUNCH_NS]
    monkeypatch.setitem(arrays._BY_TYPE, Future, SimpleNamespace(is_ready=lambda x: False))
    with pytest.raises(WrongResult, match="before its work is done"):
        measure(work_ns=1)


def test_a_device_may_cache_what_it_downloads_and_refills():
    measurement = measure(asynchronous=True, waits=True, copy_ns=100 * WORK_NS, caches=True)
    assert measurement.turn(TurnRequest(LATENCY, 1)).samples_ns == [LAUNCH_NS + WORK_NS]


@pytest.mark.parametrize("copy_ns", [20_000, 100 * WORK_NS])
def test_a_device_that_waits_on_results_is_timed_to_their_end(copy_ns):
    measurement = measure(asynchronous=True, waits=True, copy_ns=copy_ns)
    requests = TurnRequest(DISPATCH, 3), TurnRequest(LATENCY, 2), TurnRequest(PIPELINE, 1, depth=10)
    assert [measurement.turn(request).samples_ns for request in requests] == [
        [LAUNCH_NS] * 3,
        [LAUNCH_NS + WORK_NS] * 2,
        [LAUNCH_NS // 10 + WORK_NS],
    ]


def test_every_result_of_a_pipeline_is_awaited():
    measurement = measure(lazy=True, asynchronous=True, waits=True)
    assert measurement.turn(TurnRequest(PIPELINE, 1, depth=10)).samples_ns == [LAUNCH_NS + WORK_NS]


def test_a_pipeline_is_not_charged_for_the_memory_that_holds_its_results():
    measurement = measure(lazy=True, asynchronous=True, waits=True, grow_ns=WORK_NS)
    assert measurement.turn(TurnRequest(PIPELINE, 1, depth=99)).samples_ns == [LAUNCH_NS + WORK_NS]


@pytest.mark.parametrize("keeps_up_for", [0, 3, 100])
def test_a_thread_that_is_not_joined_is_refused_even_if_it_keeps_up_with_single_calls(keeps_up_for):
    undone, in_a_row = [], 0

    def kernel(x, out):
        nonlocal in_a_row
        in_a_row = 1 if np.isnan(out).any() and not undone else in_a_row + 1
        undone[:] = [lambda: np.cumsum(x, out=out)]
        if in_a_row <= keeps_up_for:
            undone.pop()()

    lane = Lane("test")
    lane.kernel("scan", out=True)(kernel)
    clock = Clock(lambda: 0, lambda seconds: undone and undone.pop()())
    measurement = measurement_of(lane, "scan_f32_9", clock=clock)
    with pytest.raises(WrongResult, match=r"before its work is done.* wait for its threads"):
        measurement.prepare(0)
        measurement.finish(median_ns=1000)


def test_a_thread_that_keeps_up_until_it_has_rested_is_refused():
    has_rested, undone = [], []

    def sleep(_):
        has_rested.append(True)
        while undone:
            undone.pop()()

    def scan(x, out):
        undone.append(lambda: np.cumsum(x, out=out))
        if not has_rested:
            undone.pop()()

    lane = Lane("test")
    lane.kernel("scan", out=True)(scan)
    measurement = measurement_of(lane, "scan_f32_8", clock=Clock(sleep=sleep))
    measurement.prepare(seed=0)
    has_rested.clear()
    with pytest.raises(WrongResult, match="returns before its work is done"):
        measurement.finish(median_ns=1000)
