"""Passing short turns among live workers, in balanced order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from lanekit.channel import Message
from lanekit.measure.protocols import Sampling, budget_shares, turn_for, warm_up
from lanekit.measure.series import Series
from lanekit.measure.turn import KERNEL, LATENCY, PIPELINE, Turn, TurnRequest
from lanekit.process import NotMeasured


class Worker(Protocol):
    def prepare(self, workload: str, seed: int) -> int: ...
    def sampling(self, budget_s: float) -> Sampling: ...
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
    """One workload, measured on paused workers. One that is lost costs only its own outcome."""

    def __init__(self, workers: Sequence[Worker], budget_s: float, first_cycle: int = 0) -> None:
        self._workers, self._first_cycle = workers, first_cycle
        self._budget_ns = budget_s * 1e9
        self._samplings = [worker.sampling(budget_s) for worker in workers]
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
            self._take_turns(metric, self._budget_ns * share)
        for index in self._order(0):
            with self._awake(index) as worker:
                outcome = self._outcomes[index]
                outcome.measured[LATENCY].fields |= warmed[index]
                outcome.fields = worker.finish(outcome.measured, explain)
        return self._outcomes

    def _take_turns(self, metric: str, budget_ns: float) -> None:
        players = [i for i in self._order(0) if metric != KERNEL or self._samplings[i].device_timer]
        if not players:
            return
        requests = {
            index: turn_for(
                metric, self._call_ns[index], budget_ns, self._samplings[index].evict_ns
            )
            for index in players
        }
        if metric == PIPELINE:  # one depth for all, or their samples would mean different things
            depth = min(request.depth for request in requests.values())
            requests = {index: replace(request, depth=depth) for index, request in requests.items()}
        series = {index: Series(fields={"stop": "budget"}) for index in players}
        for index in players:
            series[index].fields |= {"depth": requests[index].depth} if metric == PIPELINE else {}
            self._outcomes[index].measured[metric] = series[index]
        fewest, cycle, spent_ns = {LATENCY: 4, PIPELINE: 1}.get(metric, 2), 0, 0
        while players and (cycle < fewest or spent_ns < budget_ns * len(players)):
            for index in [index for index in self._order(cycle) if index in players]:
                with self._awake(index) as worker:
                    series[index].add(turn := worker.turn(requests[index]))
                    spent_ns += turn.driver_ns
                    if not turn.samples_ns:  # its device cannot time this kernel
                        del self._outcomes[index].measured[metric]
                        players.remove(index)
            players = [index for index in players if not self._outcomes[index].lost]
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
