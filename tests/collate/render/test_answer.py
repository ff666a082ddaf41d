"""Every format says what went wrong, then who is fastest; and it says so plainly."""

import json
import re

import pytest
from markdown_it import MarkdownIt

from collate import load
from collate.render import markdown, table
from collate.render.formats import Format, render
from collate.render.view import View
from support.programs import ROOT
from support.rows import paired_run, stream, swept_run, write

A, B = "matmul_f32_256", "scan_f32_9"
STEADY = [[1000], [1010], [990], [1005]]
TEXT_FORMS = [Format.table, Format.markdown, Format.json]


def view_of(*streams, **options):
    return View(load(write("a.jsonl", *streams)), None, None, 0.01, **options)


def shown(*streams, form=Format.table, **options):
    text = render(view_of(*streams, **options), form)
    if form is Format.json:
        return " ".join(json.loads(text)["answer"])
    return " ".join(text.replace("**", "").split())


def flagged(rows, system, name):
    flags = [{"name": name, "cause": "made up"}]
    return [
        {**r, "flags": flags} if r["system"] == system and "median_ns" in r else r for r in rows
    ]


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_faults_come_first_and_a_declined_workload_is_none(form):
    streams = (
        stream("a", {A: 1000, B: "unsupported"}),
        stream("b", {A: 9000, B: "failed"}),
        stream("c", {A: 10}) + stream("c", {A: "error"}),
    )
    assert shown(*streams, form=form).startswith(
        f"WRONG: b gave a wrong result on {B}. CRASHED: c ended in an error on {A} (in 1 of 2 "
        "runs). a is fastest overall: b takes 9.00× the time of a (no interval, but far beyond noise)."
    )


@pytest.mark.parametrize(
    ("rows", "start"),
    [
        (stream("a", {A: 5}), "Only a was measured"),
        (stream("a", {A: "unsupported"}), "No contender has a sound result"),
        (stream("a", {A: 5}) + stream("b", {A: "unsupported"}), "No other contender"),
        (stream("a", {A: 634_000}) + stream("b", {A: 639_000}), "There is no clear winner between a and b: b takes 1.008× the time of a (too few runs"),
        (paired_run({"a": STEADY, "b": STEADY}), "a and b are equally fast, to within 1%"),
        (paired_run({"a": STEADY, "b": [[500]] * 4}), "b is fastest: it takes 0.499× the time of a (±1.4%, at 95% confidence)."),
        (stream("a", {A: 900}) + stream("b", {A: 9}, each={"math": "tf32"}), "There is no winner, because math tiers differ"),
        (stream("a", {A: 900}) + stream("b", {A: 9}, threads=1), "b is fastest: it takes 0.0100× the time of a (no interval, but far beyond noise). b and a differ in threads."),
    ],
)  # fmt: skip
def test_the_headline_says_how_sure_it_is(rows, start):
    assert shown(rows).startswith(start)


def test_a_clean_duel_takes_at_most_12_lines():
    view = View(load(ROOT / "fixtures/duel"), None, None, 0.01)
    text = table.render(view)
    assert len(text.splitlines()) <= 10  # a command that goes on and a starred ratio add one each
    assert "torch 2.13.0" in text and "tinygrad 0.14.0" in text and "\n  tiny " in text


def test_an_answer_that_would_scroll_away_is_said_again():
    view = View(load(ROOT / "fixtures/quick-run"), None, None, 0.01)
    assert [table.render(view, height=h).count("is fastest") for h in (None, 24, 500)] == [1, 2, 1]


@pytest.mark.parametrize(
    ("times", "name", "is_shown"),
    [
        ([[2000]] * 4, "spread", False),
        ([[900], [1100], [800], [1200]], "spread", True),
        ([[1050], [1060], [1040], [1055]], "preempted", False),
        ([[1050], [1060], [1040], [1055]], "clock-floor", True),
        ([[2000]] * 4, "throttled", True),
    ],
)
def test_noise_is_shown_only_where_it_puts_the_verdict_in_doubt(times, name, is_shown):
    rows = flagged(paired_run({"a": STEADY, "b": times}), "b", name)
    assert (name in shown(rows), name in shown(rows, explain=True)) == (is_shown, True)
    assert name in render(view_of(rows), Format.csv)


def test_noise_is_shown_where_the_quietest_samples_disagree():
    rows = flagged(paired_run({"a": STEADY, "b": [[1500]] * 4}), "b", "preempted")
    quick = [{**r, "p10_ns": 700} if r.get("flags") else r for r in rows]
    assert ("preempted" in shown(rows), "preempted" in shown(quick)) == (False, True)


@pytest.mark.parametrize("form", [Format.table, Format.markdown])
def test_a_ratio_that_is_not_the_quotient_of_the_times_is_explained(form):
    rows = paired_run({"a": STEADY, "b": [[920]] * 4})
    odd = [{**r, "median_ns": 990, "p90_ns": 999} if r.get("median_ns") == 920 else r for r in rows]
    assert ["Trust this ratio" in shown(run, form=form) for run in (rows, odd)] == [False, True]


@pytest.mark.parametrize("form", [Format.table, Format.markdown])
def test_extreme_numbers_are_written_plainly(form):
    wild = paired_run({"a": [[10], [10]], "b": [[1], [10**9]], "c": [[10**12]] * 2}, (A, B))
    text = shown(wild, form=form, explain=True, fail_if_slower=3)
    assert re.findall(r"\de[-+]\d|÷|\(s\)|as when|\d{16}", text) == []


@pytest.mark.parametrize(
    ("times", "best"),
    [
        ({8: 900, 16: 300}, "block=16 "),
        ({8: 300, 16: 300, 32: 900}, "block=8, level with block=16"),
        ({8: "failed", 16: 300}, "block=16, the only one with a sound time"),
    ],
)
def test_a_sweep_names_its_best_setting(times, best):
    assert f"Best setting of mine.py {A} {best}" in shown(swept_run(times, [A]))
    assert f"| {A} | {best}" in shown(swept_run(times, [A]), form=Format.markdown)


def test_markdown_shows_what_changed_and_folds_the_rest():
    rows = paired_run({"a": STEADY, "quick": [[500]] * 4, "same": STEADY, "slow": [[1100]] * 4})
    visible, _, folded = render(view_of(rows), Format.markdown).partition("<details>")
    assert re.findall(rf"\| {A} \| (\w+)", visible) == ["slow", "quick"]
    assert len(re.findall(rf"\| {A} \|", folded)) == 4


@pytest.mark.parametrize("name", ["plain", "<@長" * 200])
def test_markdown_always_fits_a_comment(name):
    def outcome(contender, size):
        return ("failed", "error", 1000, 10**6)[(contender + size) % 4]

    streams = [
        stream(f"{name}{c}", {f"{n}{name}": outcome(c, n) for n in range(120)}, detail=name * 9)
        for c in range(12)
    ]
    text = render(view_of(*streams, fail_if_slower=3), Format.markdown)
    assert (
        len(text.encode()) < 65_536 and "did not fit here" in text and "no overall winner" in text
    )
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert page.count("<details>") == page.count("</details>") > 1


def test_a_diff_compares_each_contender_with_itself_under_its_own_runs_ceilings():
    results = load(ROOT / "fixtures/quick-run")
    reports = View(results, None, None, 0.01, results).reports()
    roofs = [report._ceilings[report.columns[1]] for report in reports]
    assert roofs == list(results.report()._ceilings.values())
    old, new = (load(write(f"{ns}.jsonl", stream("t", {A: ns}))) for ns in (900, 100))
    assert table.render(View(new, None, None, 0.01, old)).startswith("new t is faster than old t:")


def test_a_baseline_without_a_time_gets_its_remedy():
    rows = stream("a", {A: "failed"}) + stream("b", {A: 5}) + stream("c", {A: 50})
    assert "Choose another `--baseline`" in shown(rows)


def test_markdown_shows_a_slowdown_whose_contender_also_crashed():
    crashed = {"flags": [{"name": "crashed", "cause": "once, it died"}]}
    rows = stream("a", {A: 100}), stream("b", {A: 900}, each=crashed)
    text = markdown.render(View(load(write("a.jsonl", *rows)), None, None, 0.01))
    assert "slower, CRASHED once" in text.partition("<details>")[0]


def test_a_report_says_how_few_calls_of_a_slow_kernel_were_checked():
    def run(system, calls):
        return stream(system, {A: 10**8}, each={"calls_checked": calls})

    said = shown(run("slow", 20), run("slow", 15), run("quick", 100))
    assert f"Only 35 calls of slow on {A} were checked;" in said
    assert "Only" not in shown(run("slow", 60), run("slow", 40), run("quick", 100))
