"""The process that runs kernels. It does what its driver asks, and may die at any point."""

import contextlib
import ctypes
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

from lanekit.authoring.definition import ConfiguredLane
from lanekit.authoring.phases import Phases
from lanekit.devices.interpreter import checkout_python, require
from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.pipes import WHERE_SIGNAL, send
from lanekit.model.errors import NotMeasured, Status, Unavailable, one_line
from lanekit.model.turn import TurnRequest
from lanekit.model.wire import Message, Request, from_wire
from lanekit.model.worker_messages import CannotOpen, Loaded, NoTime, ReadClock, Release, Resolve
from lanekit.worker.files import place
from lanekit.worker.interface import Worker
from lanekit.worker.loaded import LoadedCode
from lanekit.worker.local import LocalWorker
from lanekit.worker.meta import describe

_PR_SET_PDEATHSIG = 1  # linux/prctl.h
_LOADS_NOTHING = (TurnRequest, Resolve, ReadClock, Release)


def serve(lane: ConfiguredLane, script: Path, channel: str) -> NoReturn:
    requests, answers, parent, started_ns = map(int, channel.split(","))
    for fd in (requests, answers):
        os.set_inheritable(fd, False)
    _die_with(parent)
    faulthandler.enable(answers, all_threads=False)
    faulthandler.register(WHERE_SIGNAL, answers, all_threads=False)
    memory.die_first_when_out_of_memory()
    kept = lane.settings.protocol != "fixed" and memory.keep_freed_memory()
    with contextlib.ExitStack() as stack:
        stack.callback(_leave)
        imported = False
        try:
            phases = Phases(lambda message: send(answers, message), place(lane.settings.event_log))
            phases.log("import")
            code = LoadedCode(script, started_ns)
            imports = code.modules()  # at once, for an edit may come at any time
            require(lane.device_type)
            imported = True
            device = lane.open_device()
            stack.callback(device.close)
            __import__("numpy")
            meta = {**describe(lane, script, device, kept), "loaded_code": imports}
            worker = LocalWorker(lane, device, meta, phases, Clock())
            send(answers, worker.hello)
        except Exception as error:
            cause = str(error) if isinstance(error, Unavailable) else one_line(error)
            python = None if imported else checkout_python(lane.device_type.venv)
            send(answers, CannotOpen(cause, imported, str(python) if python else None))
        else:
            gc.freeze()  # so that collecting between workloads skips the framework's own objects
            for line in stack.enter_context(open(requests, "rb")):
                request = from_wire(line)
                answer = _answer(worker, request)
                if not isinstance(request, _LOADS_NOTHING):
                    send(answers, Loaded(code.modules() | code.others()))
                send(answers, answer)
            # An interrupt that came with the last read must land here, not in the device's close.
            signal.signal(signal.SIGINT, lambda *_: None)
    raise AssertionError("_leave returned")


def _answer(worker: Worker, request: Message) -> Message:
    assert isinstance(request, Request)
    try:
        answer: Message = worker.perform(request)
    except NotMeasured as lost:
        return NoTime(lost.status, lost.note, lost.fields)
    except KeyboardInterrupt as error:  # the driver is leaving, and the device must still close
        return NoTime(Status.ERROR, one_line(error))
    return answer


def _leave() -> None:
    """Exit without waiting for the threads and pools that a framework may have left."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(0)


def _die_with(parent: int) -> None:
    """A driver that is killed outright cannot stop its workers, so they must notice."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == 1 != parent:
            os._exit(1)
        return

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
