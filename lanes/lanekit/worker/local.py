"""A worker in this process. A worker process is this, behind a pair of pipes."""

import gc
from dataclasses import replace
from typing import cast

from lanekit.authoring.definition import ConfiguredLane
from lanekit.authoring.phases import Phases
from lanekit.devices import dynamo
from lanekit.devices.base import Device
from lanekit.devices.instruments import Instrumented
from lanekit.devices.triton import untuned_if_interpreted
from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.heap import exercise_heap
from lanekit.kinds.suites import why_unknown
from lanekit.model import worker_messages as messages
from lanekit.model.dtypes import ITEM_BYTES
from lanekit.model.errors import Unsupported, not_measured
from lanekit.model.golden import Golden
from lanekit.model.problems import Assignment
from lanekit.model.rows import Row
from lanekit.model.specs import WorkloadSpec
from lanekit.model.turn import Turn, TurnRequest
from lanekit.model.wire import Answer, Message, Request
from lanekit.worker.ceilings import lower_bounds
from lanekit.worker.leftovers import Leftovers
from lanekit.worker.measurement import Measurement, set_up
from lanekit.worker.meta import traits_of
from lanekit.workloads.kernelbench.source import AssignedProblems


class LocalWorker:
    def __init__(
        self,
        lane: ConfiguredLane,
        device: Device,
        meta: Row,
        phases: Phases,
        clock: Clock,
        assignment: Assignment | None = None,
    ) -> None:
        self._problems = AssignedProblems(assignment or Assignment(), lane, device)
        self._lane, self._device, self._phases, self._clock = lane, device, phases, clock
        self._measurement: Measurement | None = None
        self._leftovers, self._is_released = Leftovers(device), False
        self._output_sizes: list[int] = []  # of the last workload, in bytes
        self._compiler_cache = device.compiler_cache if isinstance(device, Instrumented) else None
        self.hello = messages.Hello(meta, lane.settings, traits_of(device, lane.settings))

    def perform(self, request: Request[Answer]) -> Answer:
        try:
            with untuned_if_interpreted():
                return cast(Answer, self._answer(request))
        except (Exception, SystemExit) as error:
            raise not_measured(error) from None

    def pause(self) -> None:
        """Its threads are the caller's, and cannot be stopped."""

    def resume(self) -> None:
        pass

    def close(self) -> None:
        """Free the workload's buffers. Whoever opened the device closes it."""
        self._measurement = None

    def _answer(self, request: Message) -> Message:
        kinds, asked_seed = self._lane.definition.kinds, self._lane.settings.seed
        match request:
            case TurnRequest():
                return self._turn(request)
            case messages.ReadClock():
                return messages.ClockRead(self._clock.now_ns())
            case messages.Resolve(names):
                return self._resolve(names)
            case messages.Check(spec, seed, repeat):
                seed = seed if asked_seed is None else asked_seed
                return messages.Finished(self._begin(spec).check(seed, repeat))
            case messages.Prepare(spec, seed, golden, is_first):
                seed = seed if asked_seed is None else asked_seed
                if self._compiler_cache:
                    self._compiler_cache.begin(golden.compiled if golden else "")
                return self._begin(spec).prepare(seed, golden, is_first)
            case messages.Finish(median_ns, with_snapshots, with_golden):
                fields = self._current().finish(median_ns)
                golden = self._golden(median_ns) if with_golden else None
                snapshots = self._current().snapshots() if with_snapshots else {}
                return messages.Finished(fields, list(snapshots.items()), golden)
            case messages.Profile():
                return messages.Profiled(self._current().profile())
            case messages.Release():
                self._release()
                is_spent = self._leftovers.any() or self._problems.needs_fresh_worker
                return messages.Released(retire=is_spent)
            case messages.MeasureCeilings():
                return messages.Ceilings(
                    self._device.ceilings() or lower_bounds(self._device, kinds, self._begin)
                )
        raise TypeError(f"{type(request).__name__} is not a request to a worker")

    def _turn(self, request: TurnRequest) -> Turn:
        compilations, began_ns = self._device.compilations(), self._clock.now_ns()
        turn = self._current().turn(request)
        turn = replace(
            turn, driver_ns=self._clock.now_ns() - began_ns, clock_mhz=self._device.clock_mhz()
        )
        if not request.warming and self._device.compilations() != compilations:
            self._current().flag_recompile()
        return turn

    def _golden(self, median_ns: int) -> Golden | None:
        golden = self._current().as_golden(median_ns)
        if golden and self._compiler_cache and not golden.compiled:
            return replace(golden, compiled=self._compiler_cache.export())
        return golden

    def _resolve(self, names: list[str]) -> messages.Resolved:
        resolved = messages.Resolved([])
        for name in names:
            if cause := self._why_unknown(name):
                resolved.unknown[name] = cause
                continue
            try:
                resolved.specs.append(self._spec_of(name))
            except Exception as error:
                lost = not_measured(error)
                resolved.failed.append((name, messages.NoTime(lost.status, lost.note, lost.fields)))
        return resolved

    def _why_unknown(self, name: str) -> str | None:
        if (cause := self._problems.why_unknown(name)) or name in self._problems:
            return cause
        try:
            self._lane.definition.kinds.parse(name)
        except ValueError as error:
            return why_unknown(name, error, self._lane.definition.kinds)
        return None

    def _spec_of(self, name: str) -> WorkloadSpec:
        kinds = self._lane.definition.kinds
        if name in self._problems:
            self._phases.enter("verify", f"sizing {name}")
            return self._problems.resolve(name)
        if kinds[kinds.parse(name).kind].find_outputs:
            self._phases.enter("verify", "running the reference")
        return kinds.resolve(name)

    def _current(self) -> Measurement:
        assert self._measurement, "no workload is prepared"
        return self._measurement

    def _release(self) -> None:
        self._measurement = None
        dynamo.forget()
        gc.collect()
        if self._device.asynchronous:  # which is where a GPU reports a fault
            self._device.synchronize()
        self._device.release()
        exercise_heap(self._output_sizes)
        memory.release_freed_memory()
        self._is_released = True

    def _begin(self, spec: WorkloadSpec) -> Measurement:
        if not self._is_released:
            self._release()
        self._is_released = False
        self._output_sizes = [own.count * ITEM_BYTES[own.dtype] for own in spec.outputs]
        lane, device, phases, clock = self._lane, self._device, self._phases, self._clock
        phases.workload = spec.name
        if lane.settings.cold and not device.evict_cache():
            raise Unsupported(f"--cache cold cannot evict the caches of {device.info.name}")
        with self._leftovers.watching_set_up():
            if spec.name in self._problems:
                binding, verifier = self._problems.set_up(spec, phases, clock)
            else:
                binding, verifier = set_up(lane, device, spec, phases, clock)
        self._measurement = Measurement(binding, verifier, lane.settings, phases, clock)
        return self._measurement
