"""The terminal table. Contenders go down and not across, so any number fit 80 columns."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells

from collate.analysis.report import Report
from collate.render import wording
from collate.render.view import View
from collate.render.wording import Shown
from lanekit.model.flags import is_noise
from lanekit.model.text import plain

_LONGEST_LABEL = 24
_FIELDS = ("time", "rate", "ratio", "interval", "roof", "error", "verdict")
_HEADER = Shown(time="time", rate="rate", ratio="ratio", interval="95%", roof="roof", error="error")
_STYLES = {"heading": "\x1b[1m", "winner": "\x1b[32m", "bad": "\x1b[31m", "quiet": "\x1b[2m"}

Styled = tuple[str, str]


def render(view: View, width: int = 80, colour: bool = False) -> str:
    lines: list[Styled] = []
    for text in wording.cautions(view.reports()):
        lines += [*_wrapped(text, width, "bad", hang="  "), ("", "")]
    for report in view.reports():
        lines += [*_report(view, report, width), ("", "")]
    if view.summary:  # last, for a batch's table is longer than a screen
        lines += [("Summary", "heading"), *_paragraphs(view.summary, width), ("", "")]
    if view.old:
        lines.append(("What changed", "heading"))
        lines += _paragraphs(view.changes or ["nothing in the environment or the workloads"], width)
        lines.append(("", ""))
    if gate := view.gate:
        lines += _wrapped(gate.summary(), width, "bad" if gate.failures else "")
        lines += _paragraphs(gate.reasons(), width)
    painted = (
        f"{_STYLES[style]}{text}\x1b[0m" if colour and style else text for text, style in lines
    )
    return "\n".join(painted).rstrip("\n") + "\n"


def _wrapped(
    text: str, width: int, style: str = "", indent: str = "", hang: str = ""
) -> Iterator[Styled]:
    pieces = textwrap.wrap(
        plain(text),
        width,
        initial_indent=indent,
        subsequent_indent=indent + hang,
        break_on_hyphens=False,
    )
    return ((part, style) for piece in pieces for part in chop_cells(piece, width))  # wide letters


def _paragraphs(texts: list[str], width: int, style: str = "") -> Iterator[Styled]:
    for text in texts:
        yield from _wrapped(text, width, style, "  ", "  ")


class _Grid:
    def __init__(self, report: Report, cells: list[Shown], width: int) -> None:
        self._width = width
        self._label = min(_LONGEST_LABEL, max(cell_len(c.label) for c in report.columns))
        # Error is the other half of a trade only where precision is what varies.
        trades = any(line.no_winner == "math tiers differ" for line in report.lines)
        trades |= any(column.system == "ttnn" for column in report.columns)
        self._widths = {
            name: max(cell_len(plain(getattr(cell, name))) for cell in (_HEADER, *cells))
            for name in _FIELDS
            if any(getattr(cell, name) for cell in cells) and (name != "error" or trades)
        }
        fields = 2 + sum(own + 2 for own in self._widths.values())
        self._label = max(0, min(self._label, width - fields))
        # Where the notes do not fit as words, those on noise become numbers that the legend gives.
        self.numbers: dict[str, str] = {}
        if any(fields + self._label + 2 + cell_len(" ".join(c.notes)) > width for c in cells):
            noise = dict.fromkeys(note for cell in cells for note in cell.notes if is_noise(note))
            self.numbers = {note: str(number) for number, note in enumerate(noise, 1)}

    def header(self) -> Iterator[Styled]:
        return self.row("", _HEADER, "quiet")

    def row(self, label: str, cell: Shown, style: str = "") -> Iterator[Styled]:
        if cell_len(label) > self._label:
            yield from _wrapped(label, self._width, style, "  ", "  ")
            label = ""
        text = "  " + label + " " * (self._label - cell_len(label))
        for name, width in self._widths.items():
            value = plain(getattr(cell, name))
            text += "  " + (value.ljust(width) if name == "verdict" else value.rjust(width))
        numbers = ",".join(sorted(self.numbers[n] for n in cell.notes if n in self.numbers))
        spelled = [note for note in cell.notes if note not in self.numbers]
        if numbers:
            spelled.append(f"!{numbers}")
        notes = plain(" ".join(spelled))
        if cell_len(text) + 2 + cell_len(notes) <= self._width:
            yield f"{text}  {notes}".rstrip(), style
        else:
            yield text.rstrip(), style
            yield from _wrapped(notes, self._width, "quiet", "    ")


def _report(view: View, report: Report, width: int) -> Iterator[Styled]:
    indices = range(len(report.columns))
    shown = [[wording.show(report, line, index) for index in indices] for line in report.lines]
    cells = [cell for row in shown for cell in row]
    grid = _Grid(report, cells or [Shown("time")], width)
    yield from _wrapped(wording.heading(report), width, "heading")
    yield "", ""
    yield from grid.header()
    for line, row in zip(report.lines, shown):
        undecided = line.no_winner not in (None, "no contest")
        verdict = f"  (no winner: {line.no_winner})" if undecided else ""
        yield from _wrapped(line.workload + verdict, width, "heading")
        for index, (column, cell) in enumerate(zip(report.columns, row)):
            style = "winner" if column is line.winner else ""
            if line.cells[index].status in ("failed", "error", "timeout"):
                style = "bad"
            yield from grid.row(column.label, cell, style)
            for detail in wording.details(view, line, index, view.explain):
                yield from _wrapped(detail, width, "quiet", "    ", "  ")
    if len(report.columns) > 1:
        yield "", ""
        yield wording.geomean_heading(report), "heading"
        longest = min(_LONGEST_LABEL, max(cell_len(column.label) for column in report.columns))
        for column, (mean, wins) in zip(report.columns, wording.standings(report)):
            pad = " " * (longest - cell_len(column.label))
            yield from _wrapped(f"{column.label}{pad}  {mean:>8}  {wins}", width, "", "  ", "  ")
    if lost := list(wording.failures(report)):
        yield from [("", ""), ("Not measured", "heading"), *_paragraphs(lost, width)]
    yield "", ""
    yield from _wrapped(wording.method(report) or "", width)
    if view.outlook:
        yield from _wrapped(view.outlook.sentences(), width)
        yield from ((plain(line), "") for line in view.outlook.advice())  # whole, to be pasted
    used = {note for cell in cells for note in cell.notes}
    for name, text in wording.legend(report, used):
        number = f"!{grid.numbers[name]} " if name in grid.numbers else ""
        yield from _wrapped(f"{number}{name}: {text}", width, "quiet", "  ", "  ")
    yield "Contenders", "heading"
    yield from _paragraphs([f"{c.label}: {wording.describe(c)}" for c in report.columns], width)
