"""Why an open-ended run stopped, and how much longer its open comparisons would take."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from collate.analysis.report import Report
from collate.analysis.standing import Standing, standings
from lanekit.model.goal import Goal, OpenEnded, Stop

_DAY_S = 86_400


@dataclass(frozen=True)
class Outlook:
    ended: OpenEnded
    stop: Stop
    goal: Goal  # the run's, or the gate that the report was asked for
    compared: int
    left: list[Standing]

    def more_s(self, awaited: Standing) -> float:
        """Until it is done, in a run that goes on with the other open ones too."""
        rounds: dict[str, float] = defaultdict(float)
        for own in self.left:
            shared = min(own.more_rounds, awaited.more_rounds)
            rounds[own.workload] = max(rounds[own.workload], shared)
        if awaited.more_rounds == math.inf:
            return math.inf
        return awaited.more_rounds * self.stop.start_s + sum(rounds.values()) * self.stop.workload_s

    def sentences(self) -> str:
        took = f"Sampling stopped after {_rough(self.ended.spent_s)}"
        if self.stop.reason != "goal":
            text = f"{took}, at the time limit."
        elif self.compared:
            text = f"{took}, when {_reached(self.ended.goal)}."
        else:
            text = f"{took}, as there are no paired ratios to narrow."
        if not self.left:
            return text
        which = (
            f"{len(self.left)} of the {self.compared} ratios" if self.compared > 1 else "The ratio"
        )
        text += f" {which} {'are' if len(self.left) > 1 else 'is'} not yet {_met(self.goal)}."
        by_need = sorted(self.left, key=lambda own: own.more_rounds)
        least_s, all_s = self.more_s(by_need[0]), self.more_s(by_need[-1])
        if _about(least_s) == _about(all_s):
            text += f" That would take {_about(all_s)} more"
        else:
            text += f" The nearest would take {_about(least_s)} more, and all {_about(all_s)}"
        if least_s > _DAY_S:
            return f"{text}."
        more_s = all_s if all_s < 3600 else least_s
        limit_s = 10 * math.ceil((self.ended.spent_s + 1.2 * more_s) / 10)
        return f"{text}; to go on, add `--resume --time-limit {limit_s}`."


def outlook_for(report: Report, stops: list[OpenEnded], fail_if_slower: float | None) -> Outlook:
    """`stops` has one for each contender. Of several boxes, the one that ran out of time speaks."""
    ended = max(stops, key=lambda own: (own.stop and own.stop.reason != "goal", own.spent_s))
    goal = ended.goal
    if fail_if_slower not in (None, goal.fail_if_slower):
        goal = replace(goal, precision=None, fail_if_slower=fail_if_slower)
    found = standings(report, goal)
    assert ended.stop
    return Outlook(ended, ended.stop, goal, len(found), [own for own in found if own.more_rounds])


def _reached(goal: Goal) -> str:
    parts = [] if goal.precision is None else [f"every ratio was known to ±{goal.precision:g}%"]
    if goal.fail_if_slower is not None:
        parts.append("the gate had its answer")
    return " or ".join(parts)


def _met(goal: Goal) -> str:
    parts = [] if goal.precision is None else [f"known to ±{goal.precision:g}%"]
    if goal.fail_if_slower is not None:
        parts.append(f"surely over or under the {goal.fail_if_slower:g}% limit")
    return " or ".join(parts)


def _about(seconds: float) -> str:
    if seconds > _DAY_S:
        return "over a day"
    return f"about {_rough(float(f'{seconds:.2g}'))}"


def _rough(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
