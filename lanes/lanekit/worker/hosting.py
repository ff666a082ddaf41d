"""A worker as the home of one isolated kernel. It does what a judge says, and decides nothing."""

import os
import random
import resource
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from lanekit.devices.triton import untuned_if_interpreted
from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.float_mode import standard_mode
from lanekit.kinds.checks import Case
from lanekit.model import isolation_messages as messages
from lanekit.model.faults import as_fault
from lanekit.model.lazy import Array, np
from lanekit.model.turn import TurnRequest
from lanekit.model.wire import Message
from lanekit.model.worker_messages import Assign, Fields
from lanekit.verify.array_file import ArrayFile
from lanekit.verify.binding import Binding
from lanekit.verify.isolated import state_of
from lanekit.verify.stray_reads import stray_read
from lanekit.verify.verifier import refilling
from lanekit.worker.turns import Turns
from lanekit.workloads.base import Context
from lanekit.workloads.call import Call
from lanekit.workloads.registry import source_of

_FOLDERS = ("TMPDIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUPY_CACHE_DIR")
_PADS = 4


class Hosting:
    """A judge invokes its public methods, and those of `side`, `call` and `binding`."""

    def __init__(self, context: Context) -> None:
        self._context, self._clock = context, Clock()
        self._binding: Binding | None = None
        self._timed: Sequence[Array] = ()
        self._pads: list[Array] = []

    @property
    def call(self) -> Call:
        return self.side.workload.call

    @property
    def binding(self) -> Binding:
        self._binding = self._binding or Binding(self.side.workload, self._clock)
        return self._binding

    def answer(self, request: Message) -> Message:
        try:
            with untuned_if_interpreted():
                return self._answer(request)
        except (Exception, SystemExit) as error:
            return messages.Returned(None, self._state(), as_fault(error))

    def start(self, inputs: Sequence[Array]) -> None:
        self._timed, settings = inputs, self._context.lane.settings
        parts = partial(refilling, self.binding, inputs)
        self._turns = Turns(self.call, self.binding, settings, parts)
        self.binding.start(inputs)

    def stray_read(self, case: Case, got: list[Array]) -> str | None:
        return stray_read(self.binding, case, got)

    def uses_own_kernel(self, *cases: Case) -> bool | None:
        self.binding.enter("call", "watching what it launches")
        return self.side.uses_own_kernel([partial(self.binding.fill, x.inputs) for x in cases])

    def _answer(self, request: Message) -> Message:
        match request:
            case TurnRequest():
                return replace(self._turns.take(request), clock_mhz=self.call.device.clock_mhz())
            case messages.Reallocate():
                self._reallocate()
                return Fields()
            case messages.Load():
                self._load(request)
                return messages.Returned()
        assert isinstance(request, messages.Invoke)
        with standard_mode(), np.errstate(all="ignore"):
            value = attrgetter(request.method)(self)(*self._arrays.unpacked(request.arguments))
        return messages.Returned(self._arrays.packed(value), self._state())

    def _state(self) -> dict[str, object]:
        return state_of(self._binding) if self._binding else {}

    def _load(self, request: messages.Load) -> None:
        name, folder = request.problem.name, request.folder
        self._arrays = ArrayFile(request.array_file)
        os.chdir(folder)
        os.environ.update(dict.fromkeys(_FOLDERS, folder))
        tempfile.tempdir, sys.dont_write_bytecode = None, True
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # A GPU's driver maps far more than it uses, so there only the driver's own watch holds.
        if request.memory_bytes and self._context.device.info.type == "cpu":
            memory.limit_growth(request.memory_bytes)
        assigned = Assign([request.problem], {name: request.solution} if request.solution else None)
        source = source_of(name, replace(self._context, assigned=assigned))
        self.side = source.kernel_side(name, request.brief, Path(folder))

    def _reallocate(self) -> None:
        """Other pages for the inputs, and other places and pages for what a call allocates."""
        binding, meter = self.binding, self.call.device.meter()
        if self.call.device.info.type != "cpu" or not meter:
            return
        binding.held, self._pads = [], []
        sizes = [x.nbytes for x in self._timed]
        self._pads = [np.empty(random.randint(1, max(1, *sizes)), np.uint8) for _ in range(_PADS)]
        memory.release_freed_memory()
        for _, _, buffer in binding.last_given():
            if block := meter.block_of(buffer):
                memory.renew_pages(block.start, block.size)
