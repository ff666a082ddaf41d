"""A worker as the home of one isolated kernel. It does what a judge says, and decides nothing."""

import os
import resource
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from lanekit.devices.triton import untuned_if_interpreted
from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.float_mode import standard_mode
from lanekit.host.heap import aim_next_block
from lanekit.kinds.checks import Case
from lanekit.model import isolation_messages as messages
from lanekit.model.dtypes import DTYPES, same_bits
from lanekit.model.faults import as_fault
from lanekit.model.lazy import Array, np
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.model.wire import Message
from lanekit.model.worker_messages import Assign, Prepared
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
_BURST_CALLS = 64
_LONG_NS = 100_000_000  # such a call hardly notices them
_MOST_SETTLING, _SETTLED_CALLS, _FEW_FAULTS = 6, 2, 16


class Hosting:
    """A judge invokes its public methods, and those of `side`, `call` and `binding`."""

    def __init__(self, context: Context) -> None:
        self._context, self._clock = context, Clock()
        self._binding: Binding | None = None
        self._timed: Sequence[Array] = ()
        self._repeated: list[Array] = []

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
        except BaseException as error:
            return messages.Returned(None, self._state(), as_fault(error))

    def start(self, inputs: Sequence[Array]) -> None:
        self._timed, settings = inputs, self._context.lane.settings
        parts = partial(refilling, self.binding, inputs)
        self._turns = Turns(self.call, self.binding, settings, parts)
        self.binding.start(inputs)

    def repeat(self, inputs: Sequence[Array], burst_ns: int, rest_s: float) -> list[Array] | None:
        """None if the outputs have the same bits as the last time, which spares sending them."""
        before, self._repeated = self._repeated, self.binding.repeat(inputs, burst_ns, rest_s)
        return None if before and all(map(same_bits, self._repeated, before)) else self._repeated

    def burst(self, duration_ns: int) -> list[Any]:
        """Back to back, as in timing. Return the least time, and the last call's outputs."""
        binding = self.binding
        binding.poison_held()
        binding.fill(self._timed)
        with binding.as_one_phase("repeating the call"):
            binding.held, times_ns = binding.burst(
                1 if binding.inplace else _BURST_CALLS, duration_ns
            )
        return [min(times_ns), binding.read_held()]

    def stray_read(self, case: Case, got: list[Array]) -> str | None:
        return stray_read(self.binding, case, got)

    def uses_own_kernel(self, *cases: Case) -> bool | None:
        self.binding.enter("call", "watching what it launches")
        return self.side.uses_own_kernel([partial(self.binding.fill, x.inputs) for x in cases])

    def _answer(self, request: Message) -> Message:
        match request:
            case TurnRequest():
                return replace(self._turns.take(request), clock_mhz=self.call.device.clock_mhz())
            case messages.Place():
                # A report would wake the driver, and so put a new thread on this one's core.
                with self._context.phases.as_one("set-up", "a further set-up"), standard_mode():
                    if not self._binding:
                        self.start(self.side.set_up_as(request.fields))
                    self._aim(request.offset)
                    return Prepared(self._settled_ns())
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

    def _aim(self, offset: int) -> None:
        binding, meter = self.binding, self.call.device.meter()
        if self.call.device.info.type != "cpu" or not meter:
            return
        binding.held = []
        blocks = [x for *_, buffer in binding.last_given() if (x := meter.block_of(buffer))]
        start = max(blocks, key=attrgetter("size")).start if blocks else 0
        outputs = (y.count * DTYPES[y.dtype].bytes for y in binding.spec.outputs)
        aim_next_block(max(outputs), start + offset)

    def _settled_ns(self) -> int:
        """Call it until it has met its page faults, and return its time then."""
        for _ in range(_MOST_SETTLING):
            turn = self._turns.take(TurnRequest(LATENCY, _SETTLED_CALLS, warming=True))
            if turn.counters.get("faults", 0) < _FEW_FAULTS or min(turn.samples_ns) > _LONG_NS:
                break
        return max(min(turn.samples_ns), 1)
