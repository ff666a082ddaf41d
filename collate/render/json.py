"""JSON: everything, with the original rows and their unknown fields."""

import json
from dataclasses import asdict
from typing import Any

from collate.analysis.batch import Batch
from collate.analysis.columns import Column
from collate.analysis.gate import Gate, Reason
from collate.analysis.join import RIGHT
from collate.analysis.losses import largest_loss
from collate.analysis.ranking import Verdict
from collate.analysis.records import flat_records, loss_field
from collate.analysis.report import Line, Report, best_settings
from collate.render.batch import fast_p_fields
from collate.render.first_lines import cautions, first_lines
from collate.render.pass_at_k import pass_at_k_fields
from collate.render.sampling import Sampling
from collate.render.view import View
from lanekit.model.rows import finite

FORMAT = "accy.versus.report/1"


def render(view: View) -> str:
    reports, gate = list(view.all_reports()), view.gate
    columns = {column.label: column for report in reports for column in report.columns}
    document = {
        "format": FORMAT,
        "answer": [said.text for said in first_lines(view)],
        "faults": [
            {"name": name, "workload": workload, "kind": fault.kind, "note": fault.note}
            for name, workload, fault in view.failures
        ],
        "columns": [
            {name: value for name, value in vars(column).items() if not name.startswith("_")}
            for column in columns.values()
        ],
        "summaries": [_summary(report) for report in reports],
        "results": [result for report in reports for result in _results(view, report)],
        "changes": view.changes,
        "gate": gate and _gate(gate),
        "stopped": view.sampling and _stopped(view.sampling),
        "batch": view.batch and _batch(view.batch),
        "lost_rows": view.results.lost_rows,
        "problems": [asdict(problem) for problem in view.results.problems],
        "warnings": [*cautions(view), *view.results.warnings],
    }
    return json.dumps(finite(document), indent=1) + "\n"


def _gate(gate: Gate) -> dict[str, Any]:
    return {
        "verdict": gate.verdict,
        "failures": gate.failures,
        "doubts": gate.doubts,
        "remedies": gate.remedies,
        "undecided": gate.undecided,
        "compared": gate.compared,
        "dropped": len(gate.because_of(Reason.DROPPED)),
        "percent": gate.percent,
    }


def _stopped(sampling: Sampling) -> dict[str, Any]:
    return {
        "reason": sampling.stop.reason,
        "seconds": sampling.ended.spent_s,
        "open": [
            {
                "workload": need.workload,
                "contender": need.column.label,
                "more_s": sampling.more_s(need),
            }
            for need in sampling.unfinished
        ],
    }


def _batch(batch: Batch) -> dict[str, Any]:
    return {
        "baseline": batch.baseline and batch.baseline.label,
        "left_out": batch.left_out,
        "contenders": [
            {
                "contender": score.column._of_folder(score.column.label),
                "problems": score.outcomes.total(),
                "right": score.outcomes[RIGHT],
                "right_and_faster": score.verdicts["faster"] if score.baseline else None,
                "unclear": score.verdicts["unclear"] if score.baseline else None,
                **fast_p_fields(score),
                **pass_at_k_fields(score.samples),
                **({} if loss is None else {"loss": loss_field(loss)}),
            }
            for score in batch.scores
            for loss in [largest_loss(score.losses)]
        ],
    }


def _summary(report: Report) -> dict[str, Any]:
    return {
        "metric": report.metric,
        "baseline": report.baseline.label,
        "margin": report.margin,
        "geomeans": {column.label: mean for column, mean in zip(report.columns, report.geomeans)},
        "geomean_workloads": report.common,
        "winners": {line.workload: line.winner and line.winner.label for line in report.lines},
        **_if_lossy(
            report, "winner_losses", {line.workload: _winners_loss(line) for line in report.lines}
        ),
        "overall": _overall(report),
        "best_settings": [
            {
                "lane": best.lane,
                "workload": best.workload,
                "best": best.outcome.winner and best.outcome.winner.sweep,
                **_if_lossy(report, "best_loss", _loss_of(best.outcome.winner, best.losses)),
                "close": [column.sweep for column in best.outcome.close],
            }
            for best in best_settings(report)
        ],
    }


def _overall(report: Report) -> dict[str, Any]:
    found = report._overall
    has_winner = found.lead and found.lead.verdict is Verdict.FASTEST
    winner = found.means[0].column if has_winner else None
    largest = {column: largest_loss(losses) for column, losses in report._losses.items()}
    return {
        "winner": winner and winner.label,
        **_if_lossy(report, "winner_loss", _loss_of(winner, largest)),
        **_if_lossy(report, "losses", {c.label: _loss_of(c, largest) for c in report.columns}),
        "against": found.anchor.label,
        "workloads": [report.lines[index].workload for index in found.counted],
        "ratios": {
            mean.column.label: dict(
                zip(("ratio", "low", "high"), (mean.ratio, *(mean.interval or (None, None))))
            )
            for mean in found.means
        },
    }


def _if_lossy(report: Report, name: str, value: object) -> dict[str, object]:
    return {name: value} if report._has_loss else {}


def _winners_loss(line: Line) -> float | str | None:
    return _loss_of(line.winner, {cell._column: cell.loss for cell in line.cells})


def _loss_of(column: Column | None, losses: dict[Column, float | None]) -> float | str | None:
    return loss_field(losses[column]) if column else None


def _results(view: View, report: Report) -> list[dict[str, Any]]:
    cells = (cell for line in report.lines for cell in line.cells)
    records = flat_records(report, view.bounds)
    return [{**record, "rows": cell.rows} for record, cell in zip(records, cells)]
