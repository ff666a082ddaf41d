"""No call of a kernel that updates its input is timed on an earlier call's output."""

import numpy as np
import pytest

from lanekit import Lane, kind
from lanekit.devices.numpy.device import NumpyDevice
from lanekit.model.turn import KERNEL, METRICS, PIPELINE, TurnRequest
from support.in_process import measurement_of


def sorted_in_place(x):
    x[:] = np.sort(x)


def prepared(argv=()):
    """A measurement, and for each later call whether its input was sorted already."""
    kind(size="N", inputs={"x": "N"}, inplace=["x"])(sorted_in_place)
    lane, stale = Lane("test"), []

    @lane.kernel("sorted_in_place")
    def kernel(x):
        stale.append(bool((x[1:] >= x[:-1]).all()))
        x.sort()

    measurement = measurement_of(lane, "sorted_in_place_f32_64", argv)
    measurement.prepare(seed=0)
    stale.clear()
    return measurement, stale


@pytest.mark.parametrize("argv", [[], ["--protocol", "fixed"], ["--cache", "cold"]])
def test_every_call_has_fresh_inputs(argv, monkeypatch):
    monkeypatch.setattr(NumpyDevice, "evict_cache", lambda _: True)
    measurement, stale = prepared(argv)
    for metric in METRICS:
        is_batch = metric == PIPELINE
        measurement.turn(TurnRequest(metric, 3, 1, depth=16 if is_batch else 1, prime=is_batch))
    measurement.profile()
    assert stale and not any(stale)


@pytest.mark.parametrize(("retries", "samples"), [(1, [500, 500]), (99, [])])
def test_a_timer_that_calls_again_gives_no_sample(retries, samples, monkeypatch):
    measurement, stale = prepared()
    left = iter(range(retries))

    def device_time_ns(_, call):
        call()
        if next(left, None) is not None:
            call()
        return 1 if stale[-1] else 500

    monkeypatch.setattr(NumpyDevice, "device_time_ns", device_time_ns)
    assert measurement.turn(TurnRequest(KERNEL, 2)).samples_ns == samples
