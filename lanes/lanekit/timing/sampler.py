"""The one loop that gathers samples: turns go round until each contender's rule stops it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from lanekit.model.series import Series
from lanekit.model.turn import PIPELINE, Turn, TurnRequest
from lanekit.timing.stopping import StoppingRule


@dataclass(frozen=True)
class Quota:
    """What one contender samples of one metric."""

    turn: TurnRequest
    rule: StoppingRule


def sample(
    quotas: Mapping[int, Quota],
    take: Callable[[int, TurnRequest], Turn],
    order: Callable[[int], Iterable[int]],
) -> dict[int, Series]:
    """Sample one metric. Contenders go by number, and `order` gives them for each cycle.

    A turn without samples leaves its contender out of the result.
    """
    # One depth for all, or their pipeline samples would mean different things.
    depth = min((quota.turn.depth for quota in quotas.values()), default=1)
    results = {index: Series() for index in quotas}
    playing, cycle = dict(quotas), 0
    while playing:
        for index in order(cycle):
            if index not in playing:
                continue
            quota, series = playing[index], results[index]
            count = quota.rule.next_count(quota.turn.count, series)
            series.add(take(index, replace(quota.turn, count=count, depth=depth)))
            if not series.turns[-1].samples_ns:
                del playing[index], results[index]
        for index, reason in _those_who_stop(playing, results).items():
            if playing.pop(index).turn.metric == PIPELINE:
                results[index].fields["depth"] = depth
            results[index].fields["stop"] = reason
        cycle += 1
    return results


def _those_who_stop(playing: Mapping[int, Quota], results: Mapping[int, Series]) -> dict[int, str]:
    reasons = {}
    for index, quota in playing.items():
        alike = [results[other] for other in playing if playing[other].rule == quota.rule]
        if reason := quota.rule.reason_to_stop(results[index], alike):
            reasons[index] = reason
    return reasons
