"""The output formats, and what renders each."""

from enum import Enum

from collate.render import csv, dashboards, json, markdown
from collate.render.view import View


class Format(str, Enum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    html = "html"
    bencher = "bencher"
    bencher_v1 = "bencher-v1"
    github_action = "github-action"
    png = "png"
    svg = "svg"


BY_SUFFIX = {
    ".json": Format.json,
    ".csv": Format.csv,
    ".md": Format.markdown,
    ".markdown": Format.markdown,
    ".html": Format.html,
    ".htm": Format.html,
    ".png": Format.png,
    ".svg": Format.svg,
}
PICTURES = (Format.png, Format.svg)


_PLAIN = {
    Format.json: json.render,
    Format.csv: csv.render,
    Format.markdown: markdown.render,
    Format.bencher: dashboards.bencher,
    Format.bencher_v1: dashboards.bencher_v1,
    Format.github_action: dashboards.github_action,
}


def render(
    view: View, form: Format, width: int = 80, colour: bool = False, height: int | None = None
) -> str:
    """The last three are for the table. It and the page need libraries that load slowly."""
    if form is Format.table:
        from collate.render import table

        return table.render(view, width, colour, height)
    if form is Format.html:
        from collate.render import html

        return html.render(view)
    return _PLAIN[form](view)


def as_bytes(view: View, form: Format) -> bytes:
    """For a file."""
    if form in PICTURES:
        from collate.render.chart import figure

        return figure.render(view, form.value)
    return render(view, form).encode(errors="backslashreplace")
