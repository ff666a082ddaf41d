"""Take a kernel through a worker's steps without starting a process."""

import itertools

import numpy as np

from lanekit import Lane
from lanekit.authoring.lane import definition_of
from lanekit.authoring.phases import Phases
from lanekit.host.clock import Clock
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.worker.local import LocalWorker
from lanekit.worker.measurement import Measurement
from lanekit.workloads.base import Context
from lanekit.workloads.registry import sources

NO_WAITING = Clock(sleep=lambda seconds: None)
# To this clock no call is quick, so none is repeated. Repeats look only for races, and would take
# most of the time.
NO_REPEATS = Clock(itertools.count(0, 10**10).__next__, NO_WAITING.sleep)


def measurement_of(lane, name, argv=(), clock=NO_WAITING):
    configured = definition_of(lane).configure(argv)
    context = Context(configured, configured.open_device(), Phases())
    source = next(source for make in sources() if (source := make(context)).claims(name))
    return Measurement(source.set_up(source.resolve(name)), configured.settings, clock)


def verify_lane(lane, name, seed=0, calls=0, argv=(), clock=NO_WAITING):
    """The row's fields, or WrongResult. The median given leaves the check by timing out."""
    with np.errstate(all="ignore"):
        measurement = measurement_of(lane, name, argv, clock)
        measurement.prepare(seed)
        if calls:
            measurement.turn(TurnRequest(LATENCY, calls))
        return measurement.finish(median_ns=10**15)


def verify(name, function, seed=0, calls=0, **settings):
    """For a function that has no races."""
    kind, dtype, _ = name.split("_")
    lane = Lane("test")
    lane.kernel(kind, dtypes=[dtype], **settings)(function)
    return verify_lane(lane, name, seed, calls, clock=NO_REPEATS)


def local_worker(lane, argv=()):
    configured = definition_of(lane).configure(argv)
    context = Context(configured, configured.open_device(), Phases())
    return LocalWorker(context, {"system": lane.system}, NO_WAITING)
