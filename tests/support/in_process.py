"""Take a kernel through a worker's steps without starting a process."""

import itertools

import numpy as np

from lanekit import Lane
from lanekit.authoring.lane import definition_of
from lanekit.authoring.phases import Phases
from lanekit.host.clock import Clock
from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.registry import Registry
from lanekit.kinds.workload import Workload
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.worker.local import LocalWorker
from lanekit.worker.measurement import Measurement, set_up

NO_WAITING = Clock(sleep=lambda seconds: None)
# To this clock no call is quick, so none is repeated. Repeats look only for races, and would take
# most of the time.
NO_REPEATS = Clock(itertools.count(0, 10**10).__next__, NO_WAITING.sleep)


def workload(name):
    kinds = Registry(KINDS)
    spec = kinds.resolve(name)
    return Workload(kinds[spec.kind], spec)


def measurement_of(lane, name, argv=(), clock=NO_WAITING):
    configured = definition_of(lane).configure(argv)
    spec = configured.definition.kinds.resolve(name)
    phases = Phases()
    binding, verifier = set_up(configured, configured.open_device(), spec, phases, clock)
    return Measurement(binding, verifier, configured.settings, phases, clock)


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
    return LocalWorker(
        configured, configured.open_device(), {"system": lane.system}, Phases(), NO_WAITING
    )
