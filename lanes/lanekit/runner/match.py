"""One workload measured on live workers, in balanced order. A lane alone is a match of one."""

import contextlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from lanekit.model.errors import NotMeasured
from lanekit.model.outcome import Outcome
from lanekit.model.plan import Untimed
from lanekit.model.specs import WorkloadSpec
from lanekit.model.turn import (
    DISPATCH,
    FORWARD,
    KERNEL,
    LATENCY,
    METRICS,
    PIPELINE,
    Turn,
    TurnRequest,
)
from lanekit.model.wire import Answer, Request
from lanekit.model.worker_messages import Check, Finish, Golden, Hello, Prepare
from lanekit.runner.order import balanced_order
from lanekit.timing.protocols import budget_shares, quotas_for
from lanekit.timing.sampler import Retakes, sample
from lanekit.timing.warm_up import Pace, WarmUp, warm_up

_SAMPLING_ORDER = (LATENCY, KERNEL, DISPATCH, PIPELINE, FORWARD)
_CLOSE = 1.5  # times a contender's own call


class Worker(Protocol):
    @property
    def hello(self) -> Hello: ...

    def perform(self, request: Request[Answer]) -> Answer:
        """Raise NotMeasured if the workload is to have no time."""

    def pause(self) -> None:
        """Stop every thread, also those that spin while they wait for work."""

    def resume(self) -> None: ...


@dataclass
class WorkloadHistory:
    """What earlier rounds have shown of a contender on a workload, which makes later ones cheap."""

    golden: Golden | None = None
    pace: Pace = field(default_factory=Pace)


class Match:
    """A worker that is lost costs only its own outcome.

    In a `paired` match the workers share a budget, and all but one are paused at any time.
    `histories`, one for each worker, spare it work, and gain what this match shows.
    """

    def __init__(
        self,
        workers: Sequence[Worker],
        paired: bool,
        first_cycle: int = 0,
        histories: Sequence[WorkloadHistory] = (),
        retakes: Retakes | None = None,
    ) -> None:
        self._workers, self._paired, self._first_cycle = workers, paired, first_cycle
        self._outcomes = [Outcome() for _ in workers]
        self._calls_ns: dict[int, int] = {}  # by which turns are sized
        self._histories = list(histories) or [WorkloadHistory() for _ in workers]
        self._is_learning, self._retakes = bool(histories), retakes
        self._requests: dict[int, Prepare] = {}
        self._warm_ups: dict[int, WarmUp] = {}
        self._checked_calls: dict[int, int] = {}

    def play(
        self, specs: Sequence[WorkloadSpec], seed: int, *, profile: bool = False
    ) -> list[Outcome]:
        """`specs` are the workload as each worker's own lane defines it."""
        self.prepare(specs, seed)
        self.take_samples()
        return self.finish(profile=profile)

    def check(self, specs: Sequence[WorkloadSpec], untimed: Untimed) -> list[Outcome]:
        """In place of all the other steps, where nothing is timed."""
        for index in self._order(0):
            with self._awake(index) as worker:
                checked = worker.perform(Check(specs[index], untimed.seed, untimed.repeat))
                self._outcomes[index].fields = checked.fields
        return self._outcomes

    def prepare(self, specs: Sequence[WorkloadSpec], seed: int) -> None:
        for index in self._order(0):
            with self._awake(index) as worker:
                golden, pace = self._histories[index].golden, self._histories[index].pace
                is_first = not pace.medians_ns
                self._requests[index] = Prepare(specs[index], seed, golden, is_first)
                prepared = worker.perform(self._requests[index])
                warmed = warm_up(worker.perform, prepared.call_ns, worker.hello, pace)
                self._warm_ups[index], self._checked_calls[index] = warmed, prepared.calls
                self._calls_ns[index] = pace.usual_ns if pace.medians_ns else warmed.call_ns

    def take_samples(
        self, budget_s: float | None = None, metrics: Container[str] = METRICS
    ) -> list[Outcome]:
        """Replace each outcome's samples with new ones, by default for the worker's own budget."""
        shares, quotas = budget_shares([worker.hello.device for worker in self._workers]), {}
        for index in self._order(0):
            hello = self._workers[index].hello
            settings = replace(hello.settings, budget_s=budget_s or hello.settings.budget_s)
            call_ns, slowest_ns = self._call_ns(index), max(self._calls_ns.values())
            quotas[index] = quotas_for(
                replace(hello, settings=settings), call_ns, shares, self._paired, slowest_ns
            )
            self._outcomes[index].measured = {}
        for metric in filter(metrics.__contains__, _SAMPLING_ORDER):
            wanted = {i: quotas[i][metric] for i in self._order(0) if metric in quotas[i]}
            for index, series in sample(wanted, self._take, self._order, self._retakes).items():
                if metric == LATENCY:
                    series.fields |= self._warm_ups[index].fields
                    # Warm-ups are not paired, so noise can make equal rivals look far apart.
                    self._calls_ns[index] = series.median_ns
                self._outcomes[index].measured[metric] = series
        self._first_cycle += 1  # so that further samples go in another order
        return self._outcomes

    def finish(self, *, profile: bool = False, with_snapshots: bool = False) -> list[Outcome]:
        for index in self._order(0):
            with self._awake(index) as worker:
                outcome = self._outcomes[index]
                latency, history = outcome.measured[LATENCY], self._histories[index]
                recurs = self._is_learning or (profile and worker.hello.device.profiling_lingers)
                finished = worker.perform(Finish(latency.median_ns, with_snapshots, recurs))
                history.golden = finished.golden
                self._learn(index)
                outcome.fields, outcome.snapshots = finished.fields, dict(finished.snapshots)
                if profile:
                    outcome.to_profile = replace(self._requests[index], golden=finished.golden)
        return self._outcomes

    def learn(self) -> None:
        """In place of `finish`, where the checks are made elsewhere."""
        for index in self._order(0):
            self._learn(index)

    def _learn(self, index: int) -> None:
        calls, latency = self._checked_calls[index], self._outcomes[index].measured[LATENCY]
        self._histories[index].pace.learn(calls, self._warm_ups[index], latency)

    def _call_ns(self, index: int) -> int:
        """Close rivals get turns of one size, for a median of two samples is above one sample."""
        own_ns, calls_ns = self._calls_ns[index], (self._calls_ns[i] for i in self._order(0))
        return max(call_ns for call_ns in calls_ns if call_ns <= _CLOSE * own_ns)

    def _take(self, index: int, request: TurnRequest) -> Turn:
        with self._awake(index) as worker:
            return worker.perform(request)
        return Turn(samples_ns=[])  # the worker was lost

    def _order(self, cycle: int) -> list[int]:
        living = [index for index, outcome in enumerate(self._outcomes) if not outcome.lost]
        return [living[place] for place in balanced_order(len(living), self._first_cycle + cycle)]

    @contextlib.contextmanager
    def _awake(self, index: int) -> Iterator[Worker]:
        worker = self._workers[index]
        worker.resume()
        try:
            yield worker
        except NotMeasured as lost:
            self._outcomes[index].lost = lost
        finally:
            if self._paired:
                worker.pause()
