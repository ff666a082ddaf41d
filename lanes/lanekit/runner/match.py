"""Passing short turns among live workers, in balanced order."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from lanekit.host.pipes import Message
from lanekit.model.series import Series
from lanekit.model.turn import KERNEL, LATENCY, PIPELINE, Turn, TurnRequest
from lanekit.runner.process import NotMeasured
from lanekit.timing.protocols import Sampling, budget_shares, turn_for, warm_up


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


@dataclass(frozen=True)
class _Quota:
    """How much of one metric a contender samples: an exact count, or else a budget."""

    budget_ns: float
    samples: int | None
    fewest_turns: int

    @property
    def stop(self) -> str:
        return "count" if self.samples else "budget"

    def next_turn(self, usual: TurnRequest, own: Series) -> TurnRequest:
        if not self.samples:
            return usual
        spread_out = math.ceil(self.samples / self.fewest_turns)  # so that there are pairs
        return replace(
            usual, count=min(usual.count, spread_out, self.samples - len(own.samples_ns))
        )

    def is_met(self, own: Series, alike: list[Series]) -> bool:
        """Those with equal budgets pool them, and so take equal numbers of turns."""
        if self.samples:
            return len(own.samples_ns) >= self.samples
        spent_ns = sum(series.spent_ns for series in alike)
        return len(own.turns) >= self.fewest_turns and spent_ns >= self.budget_ns * len(alike)


def _quota(metric: str, share: float, sampling: Sampling) -> _Quota:
    fewest_turns = {LATENCY: 4, PIPELINE: 1}.get(metric, 2)
    return _Quota(sampling.budget_s * 1e9 * share, sampling.exact_count(metric), fewest_turns)


def balanced_order(count: int, cycle: int) -> list[int]:
    """A row of a Williams design: over a period, each takes each place, and follows each other,
    equally often. Two contenders go AB, BA."""
    zigzag = [(i + 1) // 2 if i % 2 else -(i // 2) for i in range(count)]
    if count % 2 == 0:
        return [(place + cycle) % count for place in zigzag]
    row = [(place + cycle // 2) % count for place in zigzag]  # an odd count needs mirrored rows
    return row[::-1] if cycle % 2 else row


class Match:
    """One workload, measured on paused workers. One that is lost costs only its own outcome."""

    def __init__(self, workers: Sequence[Worker], first_cycle: int = 0) -> None:
        self._workers, self._first_cycle = workers, first_cycle
        self._samplings = [worker.sampling() for worker in workers]
        self._outcomes = [Outcome() for _ in workers]
        self._call_ns = [0] * len(workers)

    def play(self, workload: str, seed: int, explain: bool = False) -> list[Outcome]:
        warmed = {}
        for index in self._order(0):
            with self._awake(index) as worker:
                call_ns, sampling = worker.prepare(workload, seed), self._samplings[index]
                self._call_ns[index], warmed[index] = warm_up(worker.turn, call_ns, sampling)
        # Whatever one contender needs samples of, all take, so that every metric has pairs.
        needs = Sampling(
            0,
            asynchronous=any(sampling.asynchronous for sampling in self._samplings),
            device_timer=any(sampling.device_timer for sampling in self._samplings),
        )
        for metric, share in budget_shares(needs).items():
            self._take_turns(metric, share)
        for index in self._order(0):
            with self._awake(index) as worker:
                outcome = self._outcomes[index]
                outcome.measured[LATENCY].fields |= warmed[index]
                outcome.fields = worker.finish(outcome.measured, explain)
        return self._outcomes

    def _take_turns(self, metric: str, share: float) -> None:
        players = [i for i in self._order(0) if metric != KERNEL or self._samplings[i].device_timer]
        if not players:
            return
        quotas = {index: _quota(metric, share, self._samplings[index]) for index in players}
        requests = {
            index: turn_for(
                metric, self._call_ns[index], quota.budget_ns, self._samplings[index].evict_ns
            )
            for index, quota in quotas.items()
        }
        if metric == PIPELINE:  # one depth for all, or their samples would mean different things
            depth = min(request.depth for request in requests.values())
            requests = {index: replace(request, depth=depth) for index, request in requests.items()}
        series = {index: Series(fields={"stop": quotas[index].stop}) for index in players}
        for index in players:
            series[index].fields |= {"depth": requests[index].depth} if metric == PIPELINE else {}
            self._outcomes[index].measured[metric] = series[index]
        cycle = 0
        while players:
            for index in [index for index in self._order(cycle) if index in players]:
                with self._awake(index) as worker:
                    request = quotas[index].next_turn(requests[index], series[index])
                    series[index].add(turn := worker.turn(request))
                    if not turn.samples_ns:  # its device cannot time this kernel
                        del self._outcomes[index].measured[metric]
                        players.remove(index)
            living = [index for index in players if not self._outcomes[index].lost]
            players = []
            for index in living:
                alike = [series[other] for other in living if quotas[other] == quotas[index]]
                if not quotas[index].is_met(series[index], alike):
                    players.append(index)
            cycle += 1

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
            worker.pause()
