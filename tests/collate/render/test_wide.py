"""A very wide interval is still an interval, in every format."""

import pytest
from matplotlib.figure import Figure

from collate import load
from collate.render.chart.ratios import RatioChart
from collate.render.formats import Format, render
from collate.render.view import View
from support.rows import paired_run, write


def view_of(*times):
    rows = paired_run({"a": [[1000]] * len(times), "b": [[ns] for ns in times]})
    return View(load(write("a.jsonl", rows)), None, None, 0.01)


@pytest.mark.parametrize("form", [Format.table, Format.markdown, Format.json])
@pytest.mark.parametrize(
    ("times", "surety"),
    [
        ((500, 3000), "a very wide interval"),
        ((1000, 1300), "0.215–6.04, at 95% confidence"),  # √1.3 × exp(±12.706 × ln(1.3) / 2)
        ((9000, 30_000), "a wide interval, but far beyond noise"),
        ((1100,), "too few runs for an interval"),
    ],
)
def test_only_a_missing_interval_is_called_too_few_runs(form, times, surety):
    text = " ".join(render(view_of(*times), form).replace("\\u2013", "–").split())
    assert surety in text
    assert ("too few" in text) == (len(times) == 1)


def test_the_widest_bar_spans_the_chart_without_stretching_it():
    axes = Figure().subplots()
    RatioChart(view_of(500, 3000).reports()[0], most=10).draw(axes)
    left, right = axes.get_xlim()
    assert [left, right] in [list(line.get_xdata()) for line in axes.lines]
    assert right < 2 * left
