"""The best setting of each swept lane, for each workload."""

from dataclasses import dataclass

from collate.analysis.columns import Column
from collate.analysis.report import Line, Report, outcome_among
from collate.analysis.winner import NoWinner, Outcome
from collate.grouping import grouped


@dataclass(frozen=True)
class BestSetting:
    lane: str
    line: Line
    outcome: Outcome


def best_settings(report: Report) -> list[BestSetting]:
    by_lane = grouped((column._swept_lane, column) for column in report.columns)
    return [
        BestSetting(lane, line, _outcome(report, line, settings))
        for lane, settings in by_lane.items()
        if lane and len(settings) > 1
        for line in report.lines
    ]


def _outcome(report: Report, line: Line, settings: list[Column]) -> Outcome:
    results = zip(report.columns, line.cells, line.comparisons)
    sound = [result for result in results if result[0] in settings and result[1]._may_win]
    if len(sound) == 1:
        return Outcome(sound[0][0], NoWinner.NO_CONTEST, [])
    return outcome_among(sound, report.margin)
