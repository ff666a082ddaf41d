"""One workload measured on live workers, in balanced order. A lane alone is a match of one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lanekit.host.pipes import Message
from lanekit.model.series import Series
from lanekit.model.turn import DISPATCH, KERNEL, LATENCY, PIPELINE, Turn, TurnRequest
from lanekit.runner.process import NotMeasured
from lanekit.timing.protocols import Sampling, budget_shares, quotas_for
from lanekit.timing.sampler import sample
from lanekit.timing.warmup import warm_up

_SAMPLING_ORDER = (LATENCY, KERNEL, DISPATCH, PIPELINE)


class Worker(Protocol):
    def prepare(self, workload: str, seed: int) -> int: ...
    def sampling(self) -> Sampling: ...
    def turn(self, request: TurnRequest) -> Turn: ...
    def finish(self, measured: dict[str, Series], explain: bool) -> Message: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...


@dataclass
class Outcome:
    measured: dict[str, Series] = field(default_factory=dict)
    fields: Message = field(default_factory=dict)
    lost: NotMeasured | None = None


def balanced_order(count: int, cycle: int) -> list[int]:
    """A row of a Williams design: over a period, each takes each place, and follows each other,
    equally often. Two contenders go AB, BA."""
    zigzag = [(i + 1) // 2 if i % 2 else -(i // 2) for i in range(count)]
    if count % 2 == 0:
        return [(place + cycle) % count for place in zigzag]
    row = [(place + cycle // 2) % count for place in zigzag]  # an odd count needs mirrored rows
    return row[::-1] if cycle % 2 else row


class Match:
    """A worker that is lost costs only its own outcome.

    In a `paired` match the workers share a budget, and all but one are paused at any time.
    """

    def __init__(self, workers: Sequence[Worker], paired: bool, first_cycle: int = 0) -> None:
        self._workers, self._paired, self._first_cycle = workers, paired, first_cycle
        self._outcomes = [Outcome() for _ in workers]

    def play(self, workload: str, seed: int, explain: bool = False) -> list[Outcome]:
        samplings = [worker.sampling() for worker in self._workers]
        shares = budget_shares(samplings)
        quotas, warmed = {}, {}
        for index in self._order(0):
            with self._awake(index) as worker:
                call_ns = worker.prepare(workload, seed)
                call_ns, warmed[index] = warm_up(worker.turn, call_ns, samplings[index])
                quotas[index] = quotas_for(samplings[index], call_ns, shares, self._paired)

        for metric in _SAMPLING_ORDER:
            wanted = {i: quotas[i][metric] for i in self._order(0) if metric in quotas[i]}
            for index, series in sample(wanted, self._take, self._order).items():
                self._outcomes[index].measured[metric] = series

        for index in self._order(0):
            with self._awake(index) as worker:
                outcome = self._outcomes[index]
                outcome.measured[LATENCY].fields |= warmed[index]
                outcome.fields = worker.finish(outcome.measured, explain)
        return self._outcomes

    def _take(self, index: int, request: TurnRequest) -> Turn:
        turn = Turn(samples_ns=[])  # stands if the worker is lost
        with self._awake(index) as worker:
            turn = worker.turn(request)
        return turn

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
