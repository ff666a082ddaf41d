"""Charts, read back from their SVG."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from collate import load
from collate.analysis.series import series_in
from collate.render.formats import Format, as_bytes
from collate.render.numbers import series_unit
from collate.render.view import View
from support.programs import versus
from support.rows import paired_run, stream, swept_run, write

A, B = "matmul_f32_256", "scan_f32_9"
SIZES = ["matmul_f32_64", "matmul_f32_128", A]
HOSTILE = "_$\\frac{$ <script>&x 長 \x1b[31m" + "long" * 30
pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as a layout that collapsed


def texts(*streams, metric=None):
    view = View(load(write("a.jsonl", *streams)), None, metric, 0.01)
    picture = ElementTree.fromstring(as_bytes(view, Format.svg))
    return [node.text for node in picture.iter("{http://www.w3.org/2000/svg}text")]


def test_ratios_come_with_their_intervals_below_the_answer():
    found = texts(paired_run({"a": [[1000]] * 4, "b": [[500], [510], [490], [500]]}, (A, B)))
    assert found[0].startswith("b is fastest overall")
    assert found.count("0.500× ±2.6%, winner") == 2 and {"Overall", A, B, "1×"} <= set(found)


def test_a_sweep_is_rate_against_size():
    found = texts(swept_run({8: 900_000, 16: 300_000}, SIZES))
    assert {"matmul_f32_NxNxN", "64", "256", "mine.py block=16", "100 GFLOP/s"} <= set(found)


def test_dispatch_has_no_rate():
    found = texts(swept_run({8: 900, 16: 300}, SIZES), metric="dispatch_ns")
    assert "dispatch time" in found and not [text for text in found if "FLOP" in text]


@pytest.mark.parametrize("names", [[A], SIZES[1:]])
def test_a_wrong_result_is_named_and_has_no_time(names):
    found = texts(stream("a", dict.fromkeys(names, "failed")))
    assert found[0].startswith("WRONG: a gave a wrong result")
    assert not [text for text in found if text.endswith(("ns", "/s", "×"))]


def test_names_stay_text_and_many_rows_are_counted():
    names = [f"{HOSTILE}{n}" for n in range(300)]
    found = texts(*(stream(f"{HOSTILE}{n}", dict.fromkeys(names, 9 * n)) for n in (1, 2, 3)))
    assert any(text.startswith("_$\\frac{$ <script>") for text in found)
    assert any(text.endswith("nearest to the baseline: 260.") for text in found)


def test_the_suffix_chooses_a_chart_also_for_a_diff():
    old, new = (write(f"{ns}.jsonl", stream("t", {A: ns})) for ns in (100, 900))
    assert versus("diff", old, new, "-o", "chart.PNG").status == 0
    assert Path("chart.PNG").read_bytes().startswith(b"\x89PNG")
    assert "-o chart.svg" in versus("collate", old, "--format", "svg").err


def test_a_curve_has_one_unit_though_its_bound_changes_with_size():
    rows = stream("a", dict.fromkeys(SIZES, 10**6))
    view = View(load(write("a.jsonl", rows)), None, None, 0.01)
    (series,) = series_in(view.reports()[0].lines)
    small = series.points[0][1]
    series.points[0] = (64, replace(small, _spec=None, cells=[replace(small.cells[0], flops=1)]))
    assert series_unit(series, "latency_ns") == "FLOP/s"


def test_curves_say_what_is_unfair_and_unlike_timers_get_none():
    a, times = stream("a", dict.fromkeys(SIZES, 900)), dict.fromkeys(SIZES, 90)
    assert "b: 1 thread." in texts(a, stream("b", times, threads=1))
    found = texts(a, stream("b", times, each={"timer": "device"}), metric="kernel_ns")
    assert "matmul_f32_NxNxN" not in found
