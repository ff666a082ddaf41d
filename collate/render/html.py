"""One self-contained page that works offline, for a reader who was not there."""

import importlib.util
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from collate.analysis.diff import flat_meta
from collate.render import notes
from collate.render.javascript import shared_source, translate
from collate.render.opening import causes, failures_and_warnings, gaps, gate_reasons
from collate.render.page_data import report_data
from collate.render.view import View
from lanekit.model.rows import finite
from lanekit.model.text import plain

_PAGE = Path(__file__).with_name("page")


def render(view: View) -> str:
    first = view.reports()
    metrics = dict.fromkeys([first[0].metric, *view.results.metrics])
    reports = [report for metric in metrics for report in view.reports(metric)]
    columns = [column for report in first for column in report.columns]
    # Read, not imported: only its bundled script is needed.
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    environment = Environment(loader=FileSystemLoader(_PAGE), autoescape=True)
    environment.filters["plain"] = lambda value: plain(str(value))
    environment.filters["contents"] = lambda path: (_PAGE / path).read_text(encoding="utf-8")
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    data = {"reports": [report_data(view, report) for report in reports]}
    cuts = {gap.text for gap in view.gaps}
    warnings = [text for text in view.results.warnings if text not in cuts]
    return environment.get_template("report.html").render(
        view=view,
        data=finite(data),
        gate_reasons=gate_reasons(view),
        alerts=failures_and_warnings(view),
        where=f"{notes.date(columns)} {notes.environment(columns)}",
        causes=causes(view),
        gaps=gaps(view),
        problems=[*view.results.problems, *warnings],
        columns=[(c.name, notes.describe(c), flat_meta(c.meta)) for c in columns],
        plotly=Path(plotly.origin).parent / "package_data" / "plotly.min.js",
        rules=translate(shared_source()),
    )
