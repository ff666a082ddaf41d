"""The process that runs kernels. It does what its driver asks, and may die at any point."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import json
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from lanekit.authoring.definition import ConfiguredLane
from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.devices.interpreter import checkout_python, require
from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.pipes import FILES_VARIABLE, WHERE_SIGNAL, Message, send
from lanekit.host.toolchain import BuildError
from lanekit.model.errors import Unavailable, Unsupported, WrongResult
from lanekit.model.settings import Settings
from lanekit.model.specs import WorkloadSpec
from lanekit.model.turn import TurnRequest
from lanekit.worker.ceilings import lower_bounds
from lanekit.worker.loaded import LoadedCode
from lanekit.worker.measurement import Measurement
from lanekit.worker.meta import describe
from lanekit.worker.profile import place

_PR_SET_PDEATHSIG = 1  # linux/prctl.h


class Worker:
    def __init__(self, lane: ConfiguredLane, device: Device, phases: Phases) -> None:
        self._lane, self._device, self._phases = lane, device, phases
        self._session: Measurement | None = None

    def answer(self, request: Message) -> Message:
        try:
            return self._perform(request)
        except WrongResult as failure:
            return {"status": "failed", "note": str(failure), "fields": failure.fields}
        except Unsupported as reason:
            return {"status": "unsupported", "note": str(reason) or "declined by the lane"}
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            return {"status": "error", "note": one_line(error)}

    def _perform(self, request: Message) -> Message:
        if request["do"] == "ceilings":
            return {
                "ceilings": self._device.ceilings()
                or lower_bounds(self._device, self._lane.definition.kinds, self._open)
            }
        if request["do"] == "prepare":
            if (workload := self._lane.definition.kinds.find(request["workload"])) is None:
                raise Unsupported("only its own producer knows this workload")
            return {"call_ns": self._open(workload).prepare(request["seed"])}
        assert self._session
        if request["do"] == "turn":
            return {"turn": asdict(self._session.turn(TurnRequest(**request["turn"])))}
        if request["do"] == "explain":
            return {"fields": self._session.profile(), "retire": self._device.profiling_lingers}
        fields = self._session.finish(request["median_ns"])
        if (
            request["explain"]
            and FILES_VARIABLE in os.environ
            and (taken := self._session.snapshots())
        ):
            fields["snapshots"] = taken
        return {"fields": fields}

    def _open(self, workload: WorkloadSpec) -> Measurement:
        self._session = None
        gc.collect()
        self._device.release()
        memory.release_freed_memory()
        self._session = Measurement(self._lane, self._device, workload, self._phases, Clock())
        return self._session


def one_line(error: BaseException) -> str:
    """The exception on one line, with the last place outside any library that it passed."""
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:600]}".removesuffix(": ")
    if isinstance(error, BuildError):
        return str(error)
    if isinstance(error, MemoryError):
        text = f"out of memory: {error}".removesuffix(": ")
    libraries = (str(Path(__file__).parents[1]), sys.prefix + "/lib", sys.base_prefix + "/lib", "<")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    return f"{text} ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else text


def serve(lane: ConfiguredLane, script: Path, channel: str) -> NoReturn:
    options = lane.settings
    requests, answers, parent, started_ns = map(int, channel.split(","))
    for fd in (requests, answers):
        os.set_inheritable(fd, False)
    _die_with(parent)
    faulthandler.enable(answers, all_threads=False)
    faulthandler.register(WHERE_SIGNAL, answers, all_threads=False)
    memory.die_first_when_out_of_memory()
    kept = options.protocol != "fixed" and memory.keep_freed_memory()
    with contextlib.ExitStack() as stack:
        stack.callback(_leave)
        imported = False
        try:
            phases = Phases(lambda message: send(answers, message), place(options.event_log))
            phases.log("import")
            code = LoadedCode(script, started_ns)
            imports = code.modules()  # at once, for an edit may come at any time
            require(lane.device_type)
            imported = True
            device = lane.open_device()
            stack.callback(device.close)
            __import__("numpy")
            meta = {**describe(lane, script, device, kept), "loaded_code": imports}
            send(answers, _hello(meta, device, options))
        except Exception as error:
            cause = str(error) if isinstance(error, Unavailable) else one_line(error)
            python = None if imported else checkout_python(lane.device_type.venv)
            send(
                answers,
                {"unavailable": cause, "imported": imported, "try_python": python and str(python)},
            )
        else:
            gc.freeze()  # so that collecting between workloads skips the framework's own objects
            worker = Worker(lane, device, phases)
            for line in stack.enter_context(open(requests)):
                answer = worker.answer(request := json.loads(line))
                if request["do"] != "turn":
                    answer["loaded_code"] = code.modules() | code.others()
                send(answers, answer)
    raise AssertionError("_leave returned")


def _hello(meta: Message, device: Device, options: Settings) -> Message:
    return {
        "meta": meta,
        "asynchronous": device.asynchronous,
        "exclusive": device.exclusive,
        "device_timer": device.has_timer,
        "evict_ns": _eviction_ns(device) if options.cold else 0,
        "workloads": options.workloads,
        "free_bytes": device.free_bytes(),
        "raw": options.raw,
        "ceilings": options.ceilings,
        "explains": type(device).profile is not Device.profile
        or bool(options.trace or options.dump_kernels),
        "seed": options.seed,
    }


def _eviction_ns(device: Device) -> int:
    device.evict_cache()  # the first makes its buffer
    began = time.perf_counter_ns()
    device.evict_cache()
    return time.perf_counter_ns() - began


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
