"""Take a kernel through a worker's steps without starting a process."""

from unittest import mock

import numpy as np

from lanekit import Lane
from lanekit.authoring.phases import Phases
from lanekit.kinds.workload import parse_workload
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.worker.measurement import Session


def open_session(lane, name, argv=()):
    options = lane._parser().parse_args(list(argv))
    return Session(
        lane, lane._device.for_options(options)(options), options, parse_workload(name), Phases()
    )


def verify_lane(lane, name, seed=0, calls=0, argv=()):
    """The row's fields, or WrongResult. The median given leaves the check by timing out."""
    with np.errstate(all="ignore"), mock.patch("lanekit.worker.measurement.wait_until_idle"):
        session = open_session(lane, name, argv)
        session.prepare(seed)
        if calls:
            session.turn(TurnRequest(LATENCY, calls))
        return session.finish(median_ns=10**15)["fields"]


def verify(name, function, seed=0, calls=0, **settings):
    kind, dtype, _ = name.split("_")
    lane = Lane("test")
    lane.kernel(kind, dtypes=[dtype], **settings)(function)
    return verify_lane(lane, name, seed, calls)
