"""What each contender of a `versus run` has measured. Reports and `--resume` share these rules."""

from collections import defaultdict
from dataclasses import dataclass, field

from collate.grouping import grouped
from collate.read.specs import Specs
from collate.read.streams import Stream, untimed_records
from lanekit.model.errors import FINAL_STATUSES
from lanekit.model.goal import OpenEnded
from lanekit.model.turn import METRICS

Slot = tuple[str, int]  # a run's id, and a contender's place in it


def by_slot(streams: list[Stream]) -> dict[Slot, list[Stream]]:
    return grouped(((s.pairing["run"], s.pairing["slot"]), s) for s in streams if s.pairing)


def latest(streams: list[Stream]) -> OpenEnded | None:
    """The last status of a contender in an open-ended run. It has a `stop` unless cut short."""
    found = (stream.open_ended for stream in streams if stream.open_ended)
    return max(found, key=lambda status: status.spent_s, default=None)


def is_foreign(stream: Stream) -> bool:
    """Whether a program other than a lane made it."""
    if stream.meta is None:
        return not stream.has_id
    return "lanekit" not in stream.detail("versions", dict, {})


def drop_replaced_times(streams: list[Stream]) -> None:
    """Where only some contenders have a round's workload, `--resume` measures all of them again.

    The later times are the paired ones, so they replace the earlier. A failure is never replaced.
    """
    later: dict[int, set[str]] = defaultdict(set)  # workloads by round
    in_order = sorted(streams, key=lambda stream: stream.detail("started", str, ""))
    for stream in reversed(in_order):
        repeated, workloads = later[stream.pairing["round"]], stream.workloads()
        if workloads & repeated:
            stream.drop_times(repeated)
        repeated |= workloads


@dataclass
class Measured:
    """One contender's workloads, by identity."""

    specs: Specs
    rounds: dict[object, set[int]] = field(default_factory=lambda: defaultdict(set))
    settled: set[object] = field(default_factory=set)  # not tried again in later rounds

    def has(self, workload: str, round_: int) -> bool:
        return self.is_settled(workload) or round_ in self.rounds[self.specs.identity(workload)]

    def count(self, workload: str) -> int:
        return len(self.rounds[self.specs.identity(workload)])

    def is_settled(self, workload: str) -> bool:
        return self.specs.identity(workload) in self.settled

    def missing_rounds(self, workload: str, rounds: int) -> int:
        if self.is_settled(workload):
            return 0
        done = self.rounds[self.specs.identity(workload)]
        return rounds - sum(round_ < rounds for round_ in done)


def measured_by(streams: list[Stream], specs: Specs) -> Measured:
    measured = Measured(specs)
    for stream in streams:
        whole = stream.workloads()
        if not is_foreign(stream):  # a cut can fall between a workload's first row and its last
            whole -= stream.workloads(METRICS[0]) - stream.workloads(METRICS[-1])
        for name in whole:
            measured.rounds[specs.identity(name)].add(stream.pairing["round"])
        for traits in untimed_records([stream]).values("traits"):
            if traits.status in FINAL_STATUSES:
                measured.settled.add(specs.identity(traits.workload))
    return measured
