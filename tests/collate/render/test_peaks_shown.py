"""Peak memory stands beside the time in every format. All rows are made up."""

import csv
import io
import json

import pytest

from collate import load
from collate.render import notebook
from collate.render.formats import Format, render
from collate.render.view import View
from support.rows import paired_run, stream, write

A = "matmul_f32_256"


def view_of(rows):
    return View(load(write("a.jsonl", rows)), None, "latency_ns", 0.01)


def race(**fields_by_name):
    turns = {name: [[1000 * 3**place]] * 5 for place, name in enumerate(fields_by_name)}
    rows = paired_run(turns)
    return [row | fields_by_name[row["system"]] if "workload" in row else row for row in rows]


def test_each_format_has_it_where_it_is_known():
    view = view_of(race(a={"peak_bytes": 12_500_000}, b={"peak_bytes": 0}, c={"peak_bytes": None}))
    table = render(view, Format.table)
    assert "1.00 µs  12.5 MB" in table and "3.00 µs      0 B" in table and "It is left out" in table
    markdown = render(view, Format.markdown)
    assert (
        "| 1.00 µs | 12.5 MB |" in markdown and "| 3.00 µs | 1.00 µs | 0 B | 12.5 MB |" in markdown
    )
    assert "<td>1.00 µs</td><td>12.5 MB</td>" in notebook.render(view)
    results = json.loads(render(view, Format.json))["results"]
    assert [result["peak_bytes"] for result in results] == [12_500_000, 0, None]
    lines = csv.DictReader(io.StringIO(render(view, Format.csv)))
    assert [line["peak_bytes"] for line in lines] == ["12500000", "0", ""]


@pytest.mark.parametrize(
    "rows",
    [
        stream("old", {A: 1000}, each={"peak_memory_bytes": 10**6}),
        stream("theirs", {A: 1000}, foreign=True, each={"peak_bytes": 10**6}),
        *(stream("odd", {A: 1000}, each={"peak_bytes": value}) for value in ("1 MB", -1, True)),
    ],
)
def test_a_figure_that_means_something_else_is_not_shown(rows):
    view = view_of(rows)
    assert not view.results.lost_rows and view.results.records()[0]["peak_bytes"] is None
    assert "peak" not in render(view, Format.table).lower() + render(view, Format.markdown).lower()


def test_the_rate_gives_way_where_a_line_would_be_too_long():
    view = view_of(race(a={"peak_bytes": 10**8}, b={"peak_bytes": 10**8, "loss": 0.1}))
    table = render(view, Format.table, width=56)
    assert max(map(len, table.splitlines())) <= 56 and "100 MB" in table and "FLOP" not in table
