"""Why an open-ended run stopped, and how much longer its open comparisons would take."""

import math
import shlex
from collections import defaultdict
from dataclasses import dataclass, replace

from collate.analysis.report import Report
from collate.analysis.results import Results
from collate.analysis.stopping import RoundsNeeded, rounds_needed
from lanekit.model.goal import FEWEST_FOR_A_GATE, GATE_TIME_LIMIT_S, Goal, OpenEnded, Stop
from lanekit.model.rows import MANIFEST
from lanekit.model.text import counted
from lanekit.model.turn import LATENCY

_HOUR_S, _DAY_S, _WORTH_WAITING_S = 3600, 86_400, 7200
_MOST_ROUNDS_WORTH_IT = 1000
_TOO_NEAR = "quiet the machine, or set the limit further from the ratio"
# Words for a goal's precision, and for its gate.
_REACHED = ("every ratio was known to ±{:g}%", "the gate had its answer")
_MET = ("known to ±{:g}%", "surely over or under the {:g}% limit")


@dataclass(frozen=True)
class Sampling:
    results: Results
    report: Report
    ended: OpenEnded
    stop: Stop
    goal: Goal  # the run's, or the gate that the report was asked for
    compared: int
    unfinished: list[RoundsNeeded]

    def more_s(self, target: RoundsNeeded) -> float:
        """Seconds until `target` is done, in a run that also goes on with the other open ones."""
        rounds: dict[str, float] = defaultdict(float)
        for need in self.unfinished:
            shared = min(need.more_rounds, target.more_rounds)
            rounds[need.workload] = max(rounds[need.workload], shared)
        if target.more_rounds == math.inf:
            return math.inf
        return target.more_rounds * self.stop.start_s + sum(rounds.values()) * self.stop.workload_s

    def sentences(self) -> str:
        if self.compared == 1 and self.unfinished and self.stop.reason != "goal":
            aim = f"±{self.goal.precision:g}%" if self.goal.fail_if_slower is None else "an answer"
            more = _about(self._range_s[0])
            return f"Stopped at the time limit; {aim} would take {more} more."
        took = f"Sampling stopped after {_rough(self.ended.spent_s)}"
        if self.stop.reason != "goal":
            text = f"{took}, at the time limit."
        elif self.compared:
            text = f"{took}, when {_goal_text(self.ended.goal, _REACHED)}."
        else:
            text = f"{took}, as there are no paired ratios to narrow."
        if not self.unfinished:
            return text
        count = len(self.unfinished)
        if count == self.compared:
            which = "The ratio is not" if count == 1 else "No ratio is"
        else:
            which = f"{count} of the {self.compared} ratios {'are' if count > 1 else 'is'} not"
        text += f" {which} yet {_goal_text(self.goal, _MET)}."
        least, most = map(_about, self._range_s)
        if least == most:
            return f"{text} That would take {most} more."
        return f"{text} The nearest would take {least} more, and all of them {most}."

    def command(self) -> str | None:
        """The command that goes on: to the end if that is within an hour, or to the nearest."""
        folder = self.results._files[0].parent
        if not (self.unfinished and (folder / MANIFEST).is_file()):
            return None
        least_s, all_s = self._range_s
        if least_s > _WORTH_WAITING_S:
            return None
        more_s = 1.2 * (all_s if all_s < _HOUR_S else least_s)
        if self.goal.fail_if_slower is not None:  # it stops when decided, whatever the limit
            more_s = max(2 * more_s, GATE_TIME_LIMIT_S)
        limit_s = 10 * math.ceil((self.ended.spent_s + more_s) / 10)
        words = ["versus", "run", "--resume", "--out", str(folder), "--time-limit", str(limit_s)]
        if self.goal != self.ended.goal:
            words += ["--fail-if-slower", f"{self.goal.fail_if_slower:g}"]
        if self.report.metric != LATENCY:
            words += ["--metric", self.report.metric]
        columns = self.results.columns
        if self.report.baseline is not columns[0]:
            words += ["--baseline", self.report.baseline.name]
        if any(column.meta.get("fingerprints") for column in columns):  # secrets are not stored
            pairings = (column._first.pairing for column in columns)
            written = {pairing.get("slot"): pairing.get("contender") for pairing in pairings}
            words += filter(None, written.values())
        return shlex.join(words)

    @property
    def _range_s(self) -> tuple[float, float]:
        by_need = sorted(self.unfinished, key=lambda need: need.more_rounds)
        return self.more_s(by_need[0]), self.more_s(by_need[-1])


def sampling_of(results: Results, report: Report, fail_if_slower: float | None) -> Sampling | None:
    """None unless it is one open-ended run that has stopped. Any box's time-out counts."""
    stops = [(status, status.stop) for status in results._open_ended.values() if status.stop]
    if not stops or len({run for run, _ in results._open_ended}) > 1:
        return None
    ended, stop = max(stops, key=lambda pair: (pair[1].reason != "goal", pair[0].spent_s))
    goal = ended.goal
    if fail_if_slower not in (None, goal.fail_if_slower):
        goal = replace(goal, precision=None, fail_if_slower=fail_if_slower)
    needs = rounds_needed(report, goal)
    unfinished = [need for need in needs if need.more_rounds]
    return Sampling(results, report, ended, stop, goal, len(needs), unfinished)


def more_rounds_for(reports: list[Report], percent: float, sampling: Sampling | None) -> str:
    """What would decide a gate's paired comparisons, as the end of a sentence."""
    goal = Goal(fail_if_slower=percent)
    needs = [need for report in reports for need in rounds_needed(report, goal)]
    unfinished = [need for need in needs if need.more_rounds]
    if not unfinished:
        return ""
    furthest = max(unfinished, key=lambda need: need.more_rounds)
    # The first rounds say little of the noise.
    is_early = max(report._paired_rounds for report in reports) < FEWEST_FOR_A_GATE
    in_one_process = furthest.column.meta.get("one_process")
    if sampling and not in_one_process:
        more_s = replace(sampling, unfinished=unfinished).more_s(furthest)
        if more_s >= _HOUR_S:
            return f"{_TOO_NEAR}; more rounds would take {_about(more_s)}"
        command = sampling.command() or "`versus run --resume` with a larger --time-limit"
        return f"sample for {_about(more_s)} more{', or longer' * is_early}: {command}"
    if furthest.more_rounds > _MOST_ROUNDS_WORTH_IT:
        return _TOO_NEAR
    rounds = f"about {counted(int(furthest.more_rounds), 'more round')}{', or more' * is_early}"
    how = "`assert_not_slower`" if in_one_process else "a gated `versus run` without --rounds"
    return f"take {rounds}; {how} goes on until it can tell"


def _goal_text(goal: Goal, texts: tuple[str, str]) -> str:
    parts = zip(texts, (goal.precision, goal.fail_if_slower))
    return " and ".join(text.format(percent) for text, percent in parts if percent is not None)


def _about(seconds: float) -> str:
    if seconds > _DAY_S:
        return "over a day"
    return f"about {_rough(float(f'{seconds:.2g}'))}"


def _rough(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
