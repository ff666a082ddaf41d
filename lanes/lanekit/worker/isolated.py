"""An evaluator's worker: a judge or the home of a kernel, as its first request says.

It starts for every round of every solution, so it has no lane's script, and lists no code.
"""

import gc
import os
from pathlib import Path
from typing import NoReturn

from lanekit.authoring.definition import LaneDefinition
from lanekit.authoring.phases import Phases
from lanekit.devices.interpreter import require
from lanekit.devices.torch.device import TorchDevice
from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.pipes import WORKER_VARIABLE, send
from lanekit.model import worker_messages as messages
from lanekit.model.errors import Unavailable, not_measured, one_line
from lanekit.model.isolation_messages import Study
from lanekit.model.wire import Message, from_wire
from lanekit.worker.hosting import Hosting
from lanekit.worker.judging import Judging
from lanekit.worker.meta import describe, traits_of
from lanekit.worker.serve import take_pipes
from lanekit.workloads.base import Context


def main() -> NoReturn:
    requests, answers, shutdown, _ = take_pipes(os.environ.pop(WORKER_VARIABLE))
    try:
        context = _open(answers)
    except Exception as error:
        cause = str(error) if isinstance(error, Unavailable) else one_line(error)
        send(answers, messages.CannotOpen(cause))
    else:
        _answer_all(context, requests, answers)
    shutdown.exit(0)


def _open(answers: int) -> Context:
    lane = LaneDefinition("torch", TorchDevice, takes_problems=True).configure(None)
    kept = memory.keep_freed_memory()
    require(lane.device_type)
    device = lane.open_device()
    meta = {**describe(lane, Path("versus.Evaluator"), device, kept), "loaded_code": {}}
    send(answers, messages.Hello(meta, lane.settings, traits_of(device, lane.settings)))
    gc.freeze()
    return Context(lane, device, Phases(lambda phase: send(answers, phase)))


def _answer_all(context: Context, requests: int, answers: int) -> NoReturn:
    with open(requests, "rb") as lines:

        def ask(message: Message) -> Message:
            send(answers, message)
            return from_wire(lines.readline() or os._exit(0))

        request, clock = from_wire(lines.readline() or os._exit(0)), Clock()
        role = Judging(context, ask) if isinstance(request, Study) else Hosting(context)
        while True:
            try:
                is_clock = isinstance(request, messages.ReadClock)
                answer = messages.ClockRead(clock.now_ns()) if is_clock else role.answer(request)
            except (Exception, SystemExit) as error:
                lost = not_measured(error)
                answer = messages.NoTime(lost.status, lost.note, lost.fields)
            request = ask(answer)


if __name__ == "__main__":
    main()
