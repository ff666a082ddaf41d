"""CSV: a line for each workload, metric and contender."""

import csv
import io

from collate.analysis.records import FIELDS
from collate.render.view import View
from lanekit.model.text import plain


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts like a formula; an apostrophe keeps it text."""
    if isinstance(value, str | list | dict):
        text = plain(str(value))
        return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") else text
    return value


def render(view: View) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(FIELDS)
    writer.writerows([_inert(record[name]) for name in FIELDS] for record in view.records())
    return out.getvalue()
