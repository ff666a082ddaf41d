"""What every report says first: what went wrong, and then the answer."""

from collections.abc import Iterator
from typing import NamedTuple

from collate.analysis.faults import KINDS, Fault
from collate.analysis.gate import Reason
from collate.analysis.settings import BestSetting, best_settings
from collate.grouping import grouped
from collate.render.headline import headline
from collate.render.view import View
from lanekit.model.text import listed

_NAMED = 3  # workloads in one sentence; the results name them all
_FAULTS = {
    "wrong": "WRONG: {who} gave a wrong result on {where}.",
    "error": "CRASHED: {who} ended in an error on {where}.",
    "timeout": "TIMED OUT: {who} did not finish {where}.",
    "other": "NO RESULT: {who} reported a failure on {where}.",
    "environment": "NOT RUN: {who} lacked a package on {where}.",
    "reference": "NOT JUDGED: the reference itself failed on {where}.",
}


class Said(NamedTuple):
    text: str
    tone: str = ""  # bad, answer, or none for what supports those


def opening(view: View) -> list[Said]:
    said = []
    if gate := view.gate:
        said.append(Said(gate.summary(), "bad" if gate.failures else "answer"))
    said += [Said(text, "bad") for text in troubles(view)]
    said += [Said(headline(report, made), "answer") for report, made in view.overalls]
    return said + [Said(text) for text in view.summary]


def answer(view: View) -> list[str]:
    """The opening for stderr, where the gaps and the gate's verdict have lines of their own."""
    headlines = [headline(report, made) for report, made in view.overalls]
    return [*_faults(view), *cautions(view), *headlines, *view.summary]


def troubles(view: View) -> list[str]:
    return [*_faults(view), *gaps(view), *cautions(view)]


def gaps(view: View) -> list[str]:
    return [f"INCOMPLETE: {finding.text}." for finding in view.gaps]


def cautions(view: View) -> list[str]:
    """What lanes said of their devices."""
    columns = (column for report in view.reports() for column in report.columns)
    return [f"Warning: {column.name}: {text}." for column in columns for text in column._warnings]


def gate_reasons(view: View) -> list[str]:
    """Those that the opening has not given."""
    if not view.gate:
        return []
    told = {*view.gaps, *view.gate.because_of(Reason.WRONG), *view.gate.because_of(Reason.CRASHED)}
    return view.gate.reasons(without=told)


def _faults(view: View) -> Iterator[str]:
    """Contenders that failed alike are told together."""
    failures = sorted(view.failures, key=lambda failure: KINDS.index(failure[2].kind))
    places = grouped(((f.kind, name), _place(workload, f)) for name, workload, f in failures)
    names = grouped(((kind, tuple(where)), name) for (kind, name), where in places.items())
    for (kind, where), who in names.items():
        yield _FAULTS[kind].format(who=listed(who), where=listed(where, _NAMED))


def _place(workload: str, fault: Fault) -> str:
    return f"{workload} (in {fault.runs[0]} of {fault.runs[1]} runs)" if fault.runs else workload


def causes(view: View) -> list[str]:
    """Each failure by name, with its cause. Those of one cause are told together."""
    places = grouped(((name, f.kind, f.note), _place(on, f)) for name, on, f in view.failures)
    return [
        f"{_FAULTS[kind].format(who=name, where=listed(where))} {note and f'Cause: {note}'}".strip()
        for (name, kind, note), where in places.items()
    ]


def settings(view: View) -> dict[str, list[tuple[str, str]]]:
    """By heading, each workload and its best setting."""
    found = [] if view.old else best_settings(view.reports()[0])
    return grouped((f"Best setting of {b.lane}", (b.line.workload, setting_text(b))) for b in found)


def setting_text(best: BestSetting) -> str:
    winner, reason, close = best.outcome
    if winner:
        return f"{winner._setting}, the only one with a sound time" if reason else winner._setting
    if not close:
        return "none has a sound time" if reason == "no contest" else f"none, for {reason}"
    first, *others = (column._setting for column in close)
    how = "level with" if reason == "tie" else "but not surely ahead of"
    return f"{first}, {how} {listed(others, _NAMED)}"
