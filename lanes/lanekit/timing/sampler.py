"""The sampling loop: contenders take turns until each one's stopping rule is met."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from lanekit.model.series import Series
from lanekit.model.turn import PIPELINE, Turn, TurnRequest
from lanekit.timing.stopping import StoppingRule

# With turns of one length, a periodic slow call could always come first, and look like a cold one.
_SHIFT_EVERY = 4  # so every fourth turn has an extra lead-in call


@dataclass(frozen=True)
class Quota:
    """What one contender samples of one metric."""

    turn: TurnRequest
    rule: StoppingRule


@dataclass
class Retakes:
    """How much time may still go on cycles that are thrown away."""

    left_ns: float = 0

    def are_granted(self, cycle: Collection[Turn]) -> bool:
        """Whether to discard this cycle. All contenders do, so that their samples stay paired."""
        is_whole = all(turn.samples_ns for turn in cycle)
        if self.left_ns <= 0 or not (is_whole and any(turn.is_disturbed for turn in cycle)):
            return False
        self.left_ns -= max(1, sum(turn.driver_ns for turn in cycle))
        return True


def sample(
    quotas: Mapping[int, Quota],
    take: Callable[[int, TurnRequest], Turn],
    order: Callable[[int], Iterable[int]],
    retakes: Retakes | None = None,
) -> dict[int, Series]:
    """Sample one metric. Contenders go by number, and `order` gives them for each cycle.

    A turn without samples leaves its contender out of the result.
    """
    # One depth for all, or their pipeline samples would mean different things.
    depth = min((quota.turn.depth for quota in quotas.values()), default=1)
    results = {index: Series() for index in quotas}
    active, cycle = dict(quotas), 0
    while active:
        turns = {}
        for index in filter(active.__contains__, order(cycle)):
            usual = active[index].turn
            count = active[index].rule.next_count(usual.count, results[index])
            lead_in = usual.lead_in * (2 if cycle % _SHIFT_EVERY == 1 else 1)
            turns[index] = take(index, replace(usual, count=count, depth=depth, lead_in=lead_in))
        if retakes and retakes.are_granted(turns.values()):
            for index, turn in turns.items():
                results[index].retaken.append(turn)
            continue
        for index, turn in turns.items():
            results[index].add(turn)
            if not turn.samples_ns:
                del active[index], results[index]
        for index, reason in _stop_reasons(active, results).items():
            if active.pop(index).turn.metric == PIPELINE:
                results[index].fields["depth"] = depth
            results[index].fields["stop"] = reason
        cycle += 1
    return results


def _stop_reasons(active: Mapping[int, Quota], results: Mapping[int, Series]) -> dict[int, str]:
    reasons = {}
    for index, quota in active.items():
        alike = [results[other] for other in active if active[other].rule == quota.rule]
        if reason := quota.rule.reason_to_stop(results[index], alike):
            reasons[index] = reason
    return reasons
