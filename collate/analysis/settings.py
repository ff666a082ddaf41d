"""The best setting of each swept lane, for each workload."""

from dataclasses import dataclass

from collate.analysis.columns import Column
from collate.analysis.report import Line, Report
from collate.analysis.winner import Outcome, contest


@dataclass(frozen=True)
class BestSetting:
    lane: str
    line: Line
    outcome: Outcome


def best_settings(report: Report) -> list[BestSetting]:
    lanes = dict.fromkeys(filter(None, (column._swept_lane for column in report.columns)))
    return [
        BestSetting(lane, line, _outcome(report, line, own))
        for lane in lanes
        if len(own := [column for column in report.columns if column._swept_lane == lane]) > 1
        for line in report.lines
    ]


def _outcome(report: Report, line: Line, settings: list[Column]) -> Outcome:
    entrants = zip(report.columns, line.cells, line.comparisons)
    sound = [own for own in entrants if own[0] in settings and own[1]._may_win]
    if len(sound) == 1:
        return Outcome(sound[0][0], reason="no contest")
    return contest(sound, report.margin)
