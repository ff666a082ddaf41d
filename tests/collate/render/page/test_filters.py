"""The page's answer follows its filters, and is the one that Python gives."""

import json
import random
from itertools import combinations
from pathlib import Path

import pytest

from collate import load
from collate.analysis.report import outcome_among
from collate.render.cells import no_winner_text
from collate.render.formats import Format, render
from collate.render.view import View
from support.page import MANY, QUICK, settled, workloads
from support.rows import paired_run, write

pytestmark = pytest.mark.full


def hide(page, *names):
    page.locator("#controls details").evaluate("one => one.open = true")
    for label in page.locator("#contenders label:has(:enabled)").all():
        label.locator("input").set_checked(label.inner_text()[1:].strip() not in names)


def random_run(rng):
    """Contenders from level to far apart, some of them with holes, paired or not."""
    rows, names = [], [f"matmul_f32_{n}" for n in (8, 16, 24)] + ["scan_f32_8"]
    speeds = {f"c{n}": rng.choice([1, 1, 1.002, 1.05, 3]) for n in range(rng.randint(1, 4))}
    noise, rounds = rng.choice([0.001, 0.03, 0.3]), rng.choice([0, 1, 2, 6, 6])
    for name in names:
        turns = {
            system: [
                [int(10**6 * speed * rng.lognormvariate(0, noise))] for _ in range(rounds or 1)
            ]
            for system, speed in speeds.items()
        }
        run = paired_run(turns, [name])
        hole = rng.choice([*speeds, *[None] * 6])
        status = rng.choice(["failed", "error", "unsupported"])
        for row in run:
            if row["system"] == hole and "workload" in row:
                row |= {"status": status, "oracle": "failed" if status == "failed" else "skipped"}
                for field in ("median_ns", "p10_ns", "p90_ns", "samples", "turns_ns"):
                    del row[field]
            if not rounds:
                row.pop("pair", None)
        rows += run
    return rows


@pytest.mark.parametrize("seed", range(24))
def test_a_filtered_headline_is_that_of_the_filtered_rows(opened, seed):
    rows = random_run(random.Random(seed))
    page = opened(write("all.jsonl", rows), charts=seed < 4)
    for word, metric in [("", "latency_ns"), ("matmul", "kernel_ns"), ("f32_8", "latency_ns")]:
        kept = write("kept.jsonl", [row for row in rows if word in row.get("workload", word)])
        report = json.loads(render(View(load(kept), None, metric, 0.01), Format.json))
        page.select_option("#metric", label=metric)
        page.fill("#filter", word)
        assert page.inner_text("#answers") in report["answer"]
    page.fill("#filter", "")
    if "c2" in page.inner_text("thead") and page.locator("#contenders input").nth(1).is_enabled():
        hide(page, "c1")
        kept = write("kept.jsonl", [row for row in rows if row["system"] != "c1"])
        view = View(load(kept), None, None, 0.01)
        assert page.inner_text("#answers") == f"Without c1: {view.headlines[0]}"
        assert page.locator("tbody .last").all_inner_texts() == [
            line.winner.name if line.winner else no_winner_text(line.no_winner) or "no contest"
            for line in view.reports()[0].lines
        ]


def test_hiding_a_contender_leaves_the_contest_to_the_others(opened):
    def runs(name, **times):
        return paired_run({system: [[ns]] * 4 for system, ns in times.items()}, [name], run="r")

    rows = runs("scan_f32_8", a=1100, b=1000, c=10), runs("scan_f32_9", a=1000, b=3000)
    page = opened(write("a.jsonl", *rows))
    assert page.inner_text("#answers").startswith("c is fastest overall")
    page.get_by_text("Contenders", exact=True).click()
    page.locator("#contenders input").last.uncheck()
    assert page.inner_text("#answers").startswith("Without c: a is fastest overall: b takes 1.651×")
    assert page.locator("tbody .last").all_inner_texts() == ["b", "a"]


def test_any_choice_of_contenders_has_the_winners_that_python_finds(opened):
    rng, rows, names = random.Random(0), [], "abcd"
    for workload in MANY[:80]:
        speeds = {name: rng.choice([1, 1, 1.03, 2]) for name in names}
        noise = rng.choice([0.001, 0.03])
        turns = {
            name: [[int(10**6 * speed * rng.gauss(1, noise))] for _ in range(5)]
            for name, speed in speeds.items()
        }
        quirks = {
            name: rng.choice(["lumpy", "lumpy", "crashed", "math", "timer", *[""] * 12])
            for name in names
        }
        for row in paired_run(turns, [workload]):
            if "workload" in row:
                quirk = quirks[row["system"]]
                row["mean_ns"] = row["median_ns"] * (3 if quirk == "lumpy" else 1)
                row["math"] = "tf32" if quirk == "math" else "f32"
                row["timer"] = "device" if quirk == "timer" else "wall"
                row["flags"] = [{"name": "crashed", "cause": "x", "remedy": "y"}] * (
                    quirk == "crashed"
                )
            rows.append(row)
    page, report = opened(write("a.jsonl", rows), charts=False), load("a.jsonl").report()
    assert "ratios are of mean times" in page.inner_text("#answers")
    assert page.inner_text("#answers") == View(load("a.jsonl"), None, None, 0.01).headlines[0]
    reasons = set()
    for hidden in [*combinations("bcd", 1), *combinations("bcd", 2)]:
        hide(page, *hidden)
        page.evaluate("finishTable()")
        expected = []
        for line in report.lines:
            results = zip(line.cells, line.comparisons)
            outcome = outcome_among([r for r in results if r[0]._column.name not in hidden], 0.01)
            winner, reason = outcome.winner, outcome.no_winner
            expected.append(winner.name if winner else no_winner_text(reason))
            reasons.add(reason)
        assert page.locator("tbody .last").all_inner_texts() == expected, hidden
    assert reasons == {None, "tie", "unclear", "crashed", "math tiers differ", "timers differ"}


def test_nothing_is_said_for_the_sake_of_a_hidden_contender(opened):
    page = opened(QUICK)
    page.select_option("#metric", label="kernel_ns")  # only tiny has a device timer
    assert set(page.locator("tbody .last").all_inner_texts()) == {"no winner, for timers differ"}
    hide(page, "tiny")
    report = load(*QUICK.glob("*torch*"), *QUICK.glob("*asm*")).report("kernel_ns")
    winners = [line.winner and line.winner.name for line in report.lines]
    shown = page.locator("tbody .last").all_inner_texts()
    assert [name if name in ("torch", "asm") else None for name in shown] == winners
    assert "asm" in winners
    hide(page, "asm")
    assert "No other contender's result compares with that of torch" in page.inner_text("#answers")
    page.select_option("#metric", label="latency_ns")
    hide(page, "tiny", "asm")
    assert page.inner_text("#answers") == "Only torch is shown, so there is nothing to compare."
    assert set(page.locator("tbody .last").all_inner_texts()) == {"no contest"}

    hide(page)
    page.select_option("#metric", label="kernel_ns")
    page.get_by_role("button", name="tiny").click()  # its column has times, and no ratios
    cells = load(QUICK).cells("kernel_ns")
    by_time = sorted(cells, key=lambda name: cells[name][1].median_ns)
    assert workloads(settled(page)) == by_time
    assert page.locator("#spread .row:not(.axis) .label").all_inner_texts() == by_time


def test_totals_follow_the_filter_and_an_empty_one_says_so(opened):
    page = opened(QUICK, charts=False)
    page.fill("#filter", "norm")
    assert workloads(page) == ["layernorm_f32_256x512", "rmsnorm_f32_256x512"]
    assert "of 2 workloads. asm wins 2 of the 2." in page.inner_text("#answers")
    assert page.locator("tfoot small").all_inner_texts() == ["wins 0", "wins 0", "wins 2"]
    page.fill("#filter", "nothing")
    assert "No workload matches “nothing”" in page.inner_text("#answers")
    assert page.is_hidden("#results") and page.is_hidden("#charts")


def test_after_back_the_controls_and_the_data_agree(opened):
    page = opened(QUICK)
    page.select_option("#metric", label="dispatch_ns")
    page.fill("#filter", "reduce")
    Path("other.html").write_text("<p>elsewhere")
    page.goto(Path("other.html").resolve().as_uri())
    page.go_back()
    assert (page.input_value("#filter"), workloads(page)) == ("reduce", ["reduce_f32_1m"])
    assert page.locator("#metric option:checked").inner_text() == "dispatch_ns"
    assert "dispatch" in page.inner_text("#heading") and "dispatch" in page.inner_text("#answers")
