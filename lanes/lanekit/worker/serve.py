"""The process that runs kernels. It does what its driver asks, and may die at any point."""

import contextlib
import faulthandler
import gc
import os
from pathlib import Path
from typing import NoReturn

from lanekit.authoring.definition import ConfiguredLane
from lanekit.authoring.phases import Phases
from lanekit.devices.interpreter import checkout_python, require
from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.pipes import WHERE_SIGNAL, send
from lanekit.host.signals import Stopped
from lanekit.model import worker_messages as messages
from lanekit.model.errors import NotMeasured, Status, Unavailable, one_line
from lanekit.model.turn import TurnRequest
from lanekit.model.wire import Message, Request, from_wire
from lanekit.worker.files import place
from lanekit.worker.loaded import LoadedCode
from lanekit.worker.local import LocalWorker
from lanekit.worker.meta import describe
from lanekit.worker.shutdown import Shutdown
from lanekit.workloads.base import Context

_LOADS_NOTHING = (
    TurnRequest,
    messages.Assign,
    messages.Resolve,
    messages.ReadClock,
    messages.Release,
)


def take_pipes(channel: str) -> tuple[int, int, Shutdown, int]:
    """Return those of its requests and answers, the way to end, and when it was started."""
    requests, answers, parent, started_ns = map(int, channel.split(","))
    for fd in (requests, answers):
        os.set_inheritable(fd, False)
    shutdown = Shutdown(parent)
    faulthandler.enable(answers, all_threads=False)
    faulthandler.register(WHERE_SIGNAL, answers, all_threads=False)
    memory.die_first_when_out_of_memory()
    return requests, answers, shutdown, started_ns


def serve(lane: ConfiguredLane, script: Path, channel: str) -> NoReturn:
    (requests, answers, shutdown, started_ns), status = take_pipes(channel), 0
    try:
        with contextlib.ExitStack() as stack:
            code = LoadedCode(script, started_ns)
            if worker := _open(lane, script, code, answers, shutdown, stack):
                _answer_all(worker, code, requests, answers)
    except Stopped as stopped:
        status = stopped.status
    finally:
        gc.unfreeze()  # or destructors would not run
        shutdown.exit(status)


def _open(
    lane: ConfiguredLane,
    script: Path,
    code: LoadedCode,
    answers: int,
    shutdown: Shutdown,
    stack: contextlib.ExitStack,
) -> LocalWorker | None:
    kept = lane.settings.protocol != "fixed" and memory.keep_freed_memory()
    imported = False
    try:
        phases = Phases(lambda message: send(answers, message), place(lane.settings.event_log))
        phases.log("import")
        imports = code.modules()  # at once, for an edit may come at any time
        require(lane.device_type)
        imported = True
        shutdown.begin_orderly()  # a device that fails or is stopped may be half open
        send(answers, messages.Phase(messages.OPENING, limited=True))
        device = lane.open_device()
        stack.callback(device.close)
        stack.callback(shutdown.ignore_signals)
        if not device.needs_orderly_exit:
            shutdown.end_orderly()
        __import__("numpy")
        meta = {**describe(lane, script, device, kept), "loaded_code": imports}
        worker = LocalWorker(Context(lane, device, phases), meta, Clock())
    except Exception as error:
        cause = str(error) if isinstance(error, Unavailable) else one_line(error)
        python = None if imported else checkout_python(lane.device_type.venv)
        send(answers, messages.CannotOpen(cause, imported, str(python) if python else None))
        return None
    send(answers, worker.hello)
    return worker


def _answer_all(worker: LocalWorker, code: LoadedCode, requests: int, answers: int) -> None:
    gc.freeze()  # so that collecting between workloads skips the framework's own objects
    described = [*worker.hello.meta["versions"], *worker.hello.meta.get("packages", ())]
    with open(requests, "rb") as lines:
        for line in lines:
            request = from_wire(line)
            answer = _answer(worker, request)
            if not isinstance(request, _LOADS_NOTHING):
                loaded = code.modules() | code.others() | code.versions(described)
                send(answers, messages.Loaded(loaded))
            send(answers, answer)


def _answer(worker: LocalWorker, request: Message) -> Message:
    assert isinstance(request, Request)
    try:
        answer: Message = worker.perform(request)
    except NotMeasured as lost:
        return messages.NoTime(lost.status, lost.note, lost.fields)
    except KeyboardInterrupt as error:  # the driver is leaving, and the device must still close
        return messages.NoTime(Status.ERROR, one_line(error))
    return answer
