"""A bound kernel's timed turns, with what else happened during them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from lanekit.host.counters import Counters, denied_ns
from lanekit.host.cpu import allowed_cores
from lanekit.host.placement import part_threads
from lanekit.model.settings import Settings
from lanekit.model.turn import FORWARD, KERNEL, LATENCY, PIPELINE, Turn, TurnRequest
from lanekit.timing.loops import take_samples
from lanekit.verify.binding import Binding
from lanekit.workloads.call import Call

_TRIES_IN_PLACE = 4
_DRIVER_LEAVES_S = 0.0002  # for the driver to leave its core


class Turns:
    """`parts` splits a turn, and restores the kernel's inputs or state between the parts."""

    def __init__(
        self,
        call: Call,
        binding: Binding,
        settings: Settings,
        parts: Callable[[TurnRequest], Iterator[TurnRequest]],
    ) -> None:
        self._call, self._binding, self._parts = call, binding, parts
        self._device, self._phases = call.device, call.phases
        self._settings, self._clock = settings, binding.clock
        self._counters, self._has_pool, self._timer_calls = Counters(), False, 0
        self._lacks_room = binding.waiter.holds_results and settings.protocol != "fixed"
        self._is_untimeable = False  # by the device's timer

    def take(self, request: TurnRequest) -> Turn:
        if request.metric != KERNEL:
            return self._turn(request)
        is_hopeless = self._is_untimeable or self._call.works_elsewhere
        turn = Turn([]) if is_hopeless else self._turn(request)
        self._is_untimeable = not turn.samples_ns  # finding that out again would take a second
        return turn

    def _turn(self, request: TurnRequest) -> Turn:
        if self._binding.inplace and request.metric in (PIPELINE, KERNEL):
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
        for part in self._parts(request):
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
        binding, cold, now_ns = self._binding, self._settings.cold, self._clock.now_ns
        function, arguments, wait = binding.function, self._call.arguments, binding.waiter.wait
        if turn.metric == FORWARD:
            function, arguments = self._call.forward, ()
        elif turn.metric == KERNEL and binding.inplace:
            function = self._counted_call
        with binding.float_mode:
            return take_samples(turn, function, arguments, self._device, cold, now_ns, wait)

    def _counted_call(self, *arguments: object) -> object:
        """A device's timer calls again when its gate was too short."""
        self._timer_calls += 1
        return self._binding.function(*arguments)
