"""Messages come out of the wire as they went in, types and all."""

import pytest

from lanekit.model.agent_messages import Heartbeat, Rows
from lanekit.model.errors import Status
from lanekit.model.plan import Box, Contender, Plan
from lanekit.model.settings import Settings
from lanekit.model.turn import Turn, TurnRequest
from lanekit.model.wire import from_wire, to_wire
from lanekit.model.worker_messages import DeviceTraits, Finished, Hello, NoTime, Prepare
from support.rows import BUILT_IN

MESSAGES = [
    Hello({"system": "é\n"}, Settings(workloads=("a", "b"), seed=0), DeviceTraits(free_bytes=1)),
    Prepare(BUILT_IN.find("dense_bf16_3x5x7"), seed=2**32),
    TurnRequest("latency_ns", 3),
    Turn([1, 2], {"faults": 1}, ["power cap"]),
    NoTime(Status.FAILED, "wrong", {"stack": ["a"]}),
    Finished({}, [(10, "AAAA")]),
    Plan("r", [Contender(0, "torch", box=Box("b", via=("srun",)))], ["w"], 2, 0.5, done=[(0, "w")]),
    Rows([(1, [{"meta": True}])], ends_workload=True),
    Heartbeat(),
]


@pytest.mark.parametrize("message", MESSAGES, ids=lambda message: type(message).__name__)
def test_a_message_survives_the_trip_on_one_line(message):
    line = to_wire(message)
    assert (repr(from_wire(line)), line.count(b"\n")) == (repr(message), 1)


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"[]",
        b"{}",
        b'{"type": "Nothing"}',
        b'{"type": "Began", "round": 1}',
        b'{"type": "NoTime", "status": "fine", "note": ""}',
    ],
)
def test_anything_else_is_refused(line):
    with pytest.raises(ValueError):
        from_wire(line)
