"""What a command has to show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from collate.diff import diff
from collate.gate import Gate, check
from collate.records import Bounds, flat_records
from collate.report import Report
from collate.results import Results


@dataclass(frozen=True)
class View:
    results: Results
    baseline: str | None
    metric: str | None  # None: latency where one metric is shown, and all where all can be
    margin: float
    old: Results | None = None  # set by `versus diff`
    fail_if_slower: float | None = None
    explain: bool = False
    _reports: dict[str | None, list[Report]] = field(default_factory=dict)

    def reports(self, metric: str | None = None) -> list[Report]:
        """One report, or under `diff` one for each contender."""
        metric = metric or self.metric
        if metric not in self._reports:
            self._reports[metric] = (
                diff(self.old, self.results, metric, self.margin).reports
                if self.old
                else [self.results.report(metric, self.baseline, self.margin)]
            )
        return self._reports[metric]

    def all_reports(self) -> Iterator[Report]:
        for metric in [self.metric] if self.metric else self.results.metrics:
            yield from self.reports(metric)

    def records(self) -> Iterator[dict[str, Any]]:
        for report in self.all_reports():
            yield from flat_records(report, self.bounds)

    @property
    def bounds(self) -> Bounds:
        return {} if self.old else self.results._bounds

    @property
    def changes(self) -> list[str]:
        return diff(self.old, self.results, self.metric, self.margin).changes if self.old else []

    @property
    def gate(self) -> Gate | None:
        if self.fail_if_slower is None:
            return None
        return check(self.reports(), self.fail_if_slower, judge_baseline=self.old is None)
