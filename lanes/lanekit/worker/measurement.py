"""One workload's life in a worker: set up, verified, timed in turns, verified again."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.counters import Counters, denied_ns, wait_until_idle
from lanekit.host.cpu import allowed_cores
from lanekit.host.float_mode import standard_mode
from lanekit.host.placement import part_threads
from lanekit.model.errors import Unsupported, WrongResult
from lanekit.model.problems import RIGHT_BUT_INTERPRETED
from lanekit.model.rows import Row
from lanekit.model.settings import Settings
from lanekit.model.turn import FORWARD, KERNEL, LATENCY, PIPELINE, Turn, TurnRequest
from lanekit.model.worker_messages import Golden, Prepared
from lanekit.timing.loops import take_samples
from lanekit.verify.binding import Binding
from lanekit.verify.repeats import Repeats
from lanekit.verify.training import TrainingChecks
from lanekit.verify.verifier import Verifier
from lanekit.verify.waiting import refuse_if_download_works
from lanekit.worker.peak import HeldArrays, PeakMemory
from lanekit.worker.profile import profile_call
from lanekit.workloads.base import Workload

_PEAK = "peak_bytes"
_TRIES_IN_PLACE = 4
_DRIVER_LEAVES_S = 0.0002  # for the driver to leave its core
# What checking further calls may cost: a share of the budget, or this beside starting a process.
_REPEATS_SHARE, _LEAST_REPEATS_S = 0.08, 0.03
_LATER_REPEATS_S = 0.004  # in each of the many processes that follow one that had all those


class Measurement:
    def __init__(
        self,
        workload: Workload,
        settings: Settings,
        clock: Clock,
        before_set_up: HeldArrays | None = None,
    ) -> None:
        self._workload, self.call, self.binding = workload, workload.call, Binding(workload, clock)
        self._device, self._phases = self.call.device, self.call.phases
        self._settings, self._clock = settings, clock
        self._counters, self._has_pool, self._timer_calls = Counters(), False, 0
        self._lacks_room = self.binding.waiter.holds_results and settings.protocol != "fixed"
        self.repeats_s = max(_REPEATS_SHARE * settings.budget_s, _LEAST_REPEATS_S)
        self._is_untimeable = False  # by the device's timer
        self._peak = PeakMemory(self.call, before_set_up)

    def prepare(self, seed: int, golden: Golden | None = None, is_first: bool = True) -> Prepared:
        self._lacks_peak = not (golden and _PEAK in golden.fields)
        if self._lacks_peak:
            self.binding.around_first_call = self._peak.first_call
        with self.call.checking():
            self._verify(seed, golden, is_first)
        if self._device.info.simulated:
            raise Unsupported("the result is right, but a simulated device is never timed")
        if self.binding.was_interpreted:
            raise Unsupported(RIGHT_BUT_INTERPRETED)
        if not self.checks.golden:
            wait_until_idle(self._clock)
        return Prepared(max(self.binding.last_call_ns, 1), self.checks.calls_checked)

    def check(self, seed: int, repeat: int = 0) -> Row:
        """Verify the kernel and so many more calls of it, with nothing timed."""
        self._verify(seed)
        with self._verifying():
            self._repeats.complete()
            if repeat:
                self.checks.repeat(repeat)
            self.checks.after_repeats()
        return self._untimed_fields()

    def turn(self, request: TurnRequest) -> Turn:
        if request.metric != KERNEL:
            return self._turn(request)
        turn = Turn([]) if self._is_untimeable or self.call.works_elsewhere else self._turn(request)
        self._is_untimeable = not turn.samples_ns  # finding that out again would take a second
        return turn

    def _turn(self, request: TurnRequest) -> Turn:
        if request.checking:
            began_ns = self._clock.now_ns()
            with self._verifying():
                times_ns = self._repeats.in_place_of(request.count)
            if times_ns:
                aside_ns = self._clock.now_ns() - began_ns - sum(times_ns)
                return Turn(times_ns, calls=len(times_ns), aside_ns=aside_ns)
        if self.binding.inplace and request.metric in (PIPELINE, KERNEL):
            return self._turn_in_place(request)
        if request.metric == PIPELINE and self._lacks_room:
            # A batch keeps all its results, and the first one pays for getting their memory.
            self._timed_turn(replace(request, count=1, warming=True))
            self._lacks_room = False
        return self._timed_turn(request)

    def _turn_in_place(self, request: TurnRequest) -> Turn:
        """No call may be timed on another's output. Without samples, the latency's stand in."""
        if request.metric == KERNEL:
            for _ in range(_TRIES_IN_PLACE):
                self._timer_calls = 0
                turn = self._timed_turn(request)
                if self._timer_calls == len(turn.samples_ns) or not turn.samples_ns:
                    return turn
        return Turn([])

    def _timed_turn(self, request: TurnRequest) -> Turn:
        now_ns, samples, calls = self._clock.now_ns, [], 0
        lead_in: list[int] = []
        growth: Counter[str] = Counter()
        aside_ns, waking_ns, paused_ns = 0, 0, now_ns()
        for part in self.checks.parts(request):
            aside_ns += now_ns() - paused_ns
            calls += part.calls
            self._phases.log("warm-up" if request.warming else "sample")
            self._phases.timing = True
            if self._has_pool:
                first_ns, waited_ns = self._wake_pool(part)
                lead_in, waking_ns = lead_in + first_ns, waking_ns + waited_ns
            with self._counters.adding_to(growth):
                first_ns, times_ns = self._samples(
                    replace(part, lead_in=0) if self._has_pool else part
                )
            lead_in += first_ns
            samples += times_ns
            self._phases.timing, paused_ns = False, now_ns()
        if not self._device.threads_crowd:
            growth["denied_ns"] = denied_ns(growth, len(allowed_cores() or ()))
        # Threads that share a core use no more of it than one would, but they wait.
        wanted_ns = growth["cpu_ns"] + growth["waited_ns"]
        self._has_pool |= self._settings.protocol != "fixed" and wanted_ns > 1.2 * growth["wall_ns"]
        stalled_ns = (growth["denied_ns"] + growth["stolen_ns"] + waking_ns) // request.depth
        return Turn(
            samples,
            dict(growth),
            self._device.throttling(),
            calls,
            aside_ns=aside_ns,
            lead_in_ns=lead_in if request.metric in (LATENCY, FORWARD) else [],  # timed alike
            stalled_ns=0 if request.metric == KERNEL else stalled_ns,
        )

    def _wake_pool(self, turn: TurnRequest) -> tuple[list[int], int]:
        """Make the lead-in, and give each thread a core. Return its times, and their waiting."""
        self._clock.sleep(_DRIVER_LEAVES_S)
        before_ns = self._counters.waited_ns()
        lead_in, _ = self._samples(replace(turn, count=0))
        waited_ns = self._counters.waited_ns() - before_ns
        part_threads(self._counters.working)
        return lead_in, max(waited_ns, 0)

    def _samples(self, turn: TurnRequest) -> tuple[list[int], list[int]]:
        binding, cold, now_ns = self.binding, self._settings.cold, self._clock.now_ns
        function, arguments, wait = binding.function, self.call.arguments, binding.waiter.wait
        if turn.metric == FORWARD:
            function, arguments = self.call.forward, ()
        elif turn.metric == KERNEL and binding.inplace:
            function = self._counted_call
        with binding.float_mode:
            return take_samples(turn, function, arguments, self._device, cold, now_ns, wait)

    def _counted_call(self, *arguments: object) -> object:
        """A device's timer calls again when its gate was too short."""
        self._timer_calls += 1
        return self.binding.function(*arguments)

    def finish(self, median_ns: int) -> Row:
        """Verify again, and return the fields for the rows."""
        with self.call.checking(), self._verifying():
            self.checks.after_timing(median_ns)
            self._repeats.complete()
            self._measure_peak()
        return {**self.binding.fields, **self._fields()}

    def _measure_peak(self) -> None:
        """It comes last, so that it disturbs no time and no check."""
        if self._lacks_peak:
            self.checks.fields[_PEAK] = self._peak.measure(self.binding, self.checks)
            if self._workload.is_training:  # its snapshots are of a known step
                self.checks.repeat(1)

    def as_golden(self, median_ns: int) -> Golden | None:
        with self._verifying():
            golden = self.checks.as_golden(median_ns)
        peak = {_PEAK: self.checks.fields.get(_PEAK)}
        return golden and replace(golden, fields=golden.fields | peak)

    def profile(self) -> Row:
        def call() -> None:
            self.binding.function(*self.call.arguments)
            self.binding.synchronize()

        name = self.binding.spec.name
        # The profiler splits the heap too. A smaller workspace is spared the page faults.
        peak_bytes = self.checks.fields.get(_PEAK)
        if peak_bytes is None or peak_bytes > memory.LARGE_BYTES:
            memory.release_holes_if_large()
        if self.binding.inplace:
            next(self.checks.parts(TurnRequest(LATENCY, 1)))  # which puts the inputs back
        with self.binding.float_mode:
            return profile_call(name, call, self._device, self._phases, self._settings)

    def _verify(self, seed: int, golden: Golden | None = None, is_first: bool = True) -> None:
        self._phases.enter("verify", "making inputs")
        with standard_mode():
            make = TrainingChecks if self._workload.is_training else Verifier
            self.checks = make(self._workload, self.binding, seed)
        with self._verifying():
            self.checks.golden = golden
            self.checks.before_timing()
            # Our own devices wait for everything before they download.
            if not (self._device.is_built_in or self.checks.golden):
                refuse_if_download_works(self.binding)
                self.checks.repeat(1)  # which puts back whatever those calls changed
        allowance_s = _LATER_REPEATS_S if self.checks.golden else self.repeats_s
        self._repeats = Repeats(self.checks, self.binding, 1e9 * allowance_s, is_first)

    @contextlib.contextmanager
    def _verifying(self) -> Iterator[None]:
        try:
            with standard_mode():
                yield
        except WrongResult as failure:  # no time is printed for a wrong result
            self.call.restore_shared()
            raise WrongResult(str(failure), self._untimed_fields()) from None

    def _fields(self) -> Row:
        fields = {**self.checks.fields, "calls_checked": self.checks.calls_checked}
        if self.checks.golden:
            fields["checked_against"] = "earlier round"
        return fields

    def _untimed_fields(self) -> Row:
        return {k: v for k, v in self._fields().items() if not k.endswith("_ns")}
