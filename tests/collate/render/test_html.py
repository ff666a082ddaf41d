"""The HTML report in real Chromium, with no network."""

import contextlib
import json
import random
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from collate import load
from collate.render.formats import Format, render
from collate.render.view import View
from support.programs import ROOT, need, versus
from support.rows import paired_run, stream, swept_run, write

pytestmark = pytest.mark.full
HOSTILE = "</script><img src=x onerror=alert(1)><a href='//e'>x</a>"
QUICK = ROOT / "fixtures/quick-run"
LONG_LABEL = "a-very-long-label-" * 5 + "xy"
LONG_WORKLOAD = "fused_rmsnorm_rope_attention_with_a_long_name_bf16_128x4864x896x64x14_causal"
MANY = [f"{kind}_f32_{n}" for kind in ("matmul", "scan", "gelu") for n in range(1, 101)]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))


@pytest.fixture
def opened(browser):
    faults = []

    def open_(*words, width=1280, command="collate"):
        assert versus(command, *words, "-o", "r.html").status == 0
        context = browser.new_context(offline=True, viewport={"width": width, "height": 800})
        page = stack.enter_context(context).new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda asked: asked.url.startswith("file:") or faults.append(asked.url))
        page.goto(Path("r.html").resolve().as_uri())
        return page

    with contextlib.ExitStack() as stack:
        yield open_
    assert faults == []


def settled(page):
    page.wait_for_selector("body[aria-busy=false]", timeout=120_000)
    return page


def workloads(page):
    return page.locator("tbody th").all_inner_texts()


def box(page, selector):
    return page.locator(selector).first.bounding_box()


def large():
    rng = random.Random(0)
    times = [{name: rng.randint(10**4, 10**6) for name in MANY} for _ in range(12)]
    return write("a.jsonl", *(stream(f"c{n}", own) for n, own in enumerate(times))), times


def test_the_first_screen_has_the_answer_a_chart_the_date_and_the_machine(opened):
    page = opened(QUICK)
    header = page.inner_text("header")
    for words in ("asm is fastest overall", "0.378× ±6.6%", "2026-12-25", "AMD EPYC"):
        assert words in header
    assert page.locator("#overall .bar").count() == 2
    assert box(page, "header")["height"] < 800


def test_a_real_run_has_every_chart(opened):
    page = settled(opened(QUICK))
    for chart in ("ratios", "rooflines", "scaling", "dispatch", "errors", "spread"):
        assert page.locator(f"#{chart} :is(.point, .lane)").count() > 0, chart
    assert page.locator("#scaling h3").all_inner_texts() == ["matmul_f32_NxNxN"]
    assert page.locator("#scaling .xtick").all_text_contents() == ["128", "256", "512"]
    named = page.locator("#rooflines .annotation").all_text_contents()
    assert {"236 GFLOP/s", "49.4 GB/s", "matmul"} <= set(named)
    colours = set()
    for theme in ("light", "dark"):
        page.select_option("#theme", theme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def random_run(rng):
    """Contenders from level to far apart, some of them with holes, paired or not."""
    rows, names = [], [f"matmul_f32_{n}" for n in (8, 16, 24)] + ["scan_f32_8"]
    speeds = {f"c{n}": rng.choice([1, 1, 1.002, 1.05, 3]) for n in range(rng.randint(1, 4))}
    noise, rounds = rng.choice([0.001, 0.03]), rng.choice([0, 1, 6, 6])
    for name in names:
        turns = {
            system: [[int(10**6 * speed * rng.gauss(1, noise))] for _ in range(rounds or 1)]
            for system, speed in speeds.items()
        }
        own = paired_run(turns, [name])
        hole = rng.choice([*speeds, *[None] * 6])
        status = rng.choice(["failed", "error", "unsupported"])
        for row in own:
            if row["system"] == hole and "workload" in row:
                row |= {"status": status, "oracle": "failed" if status == "failed" else "skipped"}
                for field in ("median_ns", "p10_ns", "p90_ns", "samples", "turns_ns"):
                    del row[field]
            if not rounds:
                row.pop("pair", None)
        rows += own
    return rows


@pytest.mark.parametrize("seed", range(24))
def test_a_filtered_headline_is_that_of_the_filtered_rows(opened, seed):
    rows = random_run(random.Random(seed))
    page = opened(write("all.jsonl", rows))
    for word, metric in [("", "latency_ns"), ("matmul", "kernel_ns"), ("f32_8", "latency_ns")]:
        kept = write("kept.jsonl", [row for row in rows if word in row.get("workload", word)])
        report = json.loads(render(View(load(kept), None, metric, 0.01), Format.json))
        page.select_option("#metric", label=metric)
        page.fill("#filter", word)
        assert page.inner_text("#answers") in report["answer"]


def test_hiding_a_contender_leaves_the_contest_to_the_others(opened):
    def runs(name, **times):
        return paired_run({system: [[ns]] * 4 for system, ns in times.items()}, [name], run="r")

    rows = runs("scan_f32_8", a=1100, b=1000, c=10), runs("scan_f32_9", a=1000, b=3000)
    page = opened(write("a.jsonl", *rows))
    assert page.inner_text("#answers").startswith("c is fastest overall")
    page.get_by_text("Contenders", exact=True).click()
    page.locator("#contenders input").last.uncheck()
    assert page.inner_text("#answers").startswith("a is fastest overall: b takes 1.651×")
    assert page.locator("tbody .last").all_inner_texts() == ["b", "a"]


def test_totals_follow_the_filter_and_an_empty_one_says_so(opened):
    page = opened(QUICK)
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


def test_every_failure_is_named_and_a_crash_is_one(opened):
    names = [f"scan_f32_{n}" for n in range(1, 8)]
    rows = stream("a", dict.fromkeys(names, 9)), stream("b", dict.fromkeys(names, "error"))
    page = opened(write("a.jsonl", *rows))
    assert page.inner_text("header p").startswith("CRASHED: b")
    assert all(name in page.inner_text("#failures") for name in names)
    assert "nothing crashed" not in page.inner_text("#failures")


def test_a_sweep_names_its_best_setting(opened):
    page = opened(write("a.jsonl", swept_run({16: 900, 32: 500}, ["scan_f32_8"])))
    assert page.inner_text("#settings dd") == "mine.py block=32"


def test_a_diff_has_its_answer(opened):
    old = write("old.jsonl", stream("a", {"scan_f32_8": 9000}))
    page = opened(old, write("new.jsonl", stream("a", {"scan_f32_8": 1000})), command="diff")
    assert "new a is faster than old a: it takes 0.111×" in settled(page).inner_text("#answers")


@pytest.mark.parametrize("width", [390, 1280])
def test_long_names_hide_no_number_and_collapse_no_chart(opened, width):
    times = {LONG_WORKLOAD: 50_000, "matmul_f32_256": 120_000, "matmul_f32_512": 900_000}
    rows = stream("torch", times), stream(LONG_LABEL, {key: ns // 3 for key, ns in times.items()})
    page = settled(opened(write("a.jsonl", *rows), width=width))
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for figure in page.locator("tbody .figure").all():
        assert figure.bounding_box()["x"] + figure.bounding_box()["width"] <= width
    for plot in ("#overall .track", "#ratios .track", "#scaling .nsewdrag", "#rooflines .nsewdrag"):
        assert box(page, plot)["width"] > 250, plot
    is_pinned = page.evaluate("getComputedStyle(controls).position") == "sticky"
    assert is_pinned == (width > 700)


def test_a_large_report_sorts_filters_and_keeps_its_headings_in_sight(opened):
    path, times = large()
    page = settled(opened(path))
    assert page.locator("tbody td").count() == 300 * 13
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.eval_on_selector("#results .scroll", "box => box.scrollTo(500, 3000)")
    assert box(page, "thead th")["x"] == box(page, "tbody th")["x"]
    assert box(page, "thead th")["y"] == box(page, "#results .scroll")["y"]
    page.locator("#ratios").scroll_into_view_if_needed()
    page.locator("#ratios .scroll").evaluate("box => box.scrollTo(0, 9000)")
    assert box(page, "#ratios .axis")["y"] == box(page, "#ratios .scroll")["y"]
    for _ in range(2):
        page.get_by_role("button", name="c0 (baseline)").click()
    assert workloads(page)[0] == max(MANY, key=times[0].get)
    page.fill("#filter", "scan _10")
    page.get_by_text("Contenders", exact=True).click()
    page.get_by_label("c11").uncheck()
    assert sorted(workloads(settled(page))) == ["scan_f32_10", "scan_f32_100"]
    assert page.locator("#ratios .lane").count() == 2 * 10


def test_the_keyboard_keeps_its_place_and_soon_reaches_the_end(opened):
    page = settled(opened(large()[0]))
    page.get_by_role("button", name="c3").focus()
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.parentNode.ariaSort") == "ascending"
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("Boolean(document.activeElement.closest('#environments'))"):
            return
    pytest.fail("Environments is more than 20 tab stops past the table's head")


def test_text_from_rows_stays_text(opened):
    rows = stream(
        HOSTILE, {HOSTILE: 5, "scan_f32_9": HOSTILE}, device=HOSTILE, each={"note": HOSTILE}
    )
    page = opened(write("a.jsonl", rows, stream("b", {HOSTILE: 9})))
    page.check("#details")
    assert workloads(settled(page))[0] == HOSTILE
    assert page.locator("img, main a").count() == 0
    assert HOSTILE in page.locator("#ratios .label").all_inner_texts()
