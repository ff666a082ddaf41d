"""The HTML report in real Chromium, with no network."""

import contextlib
import json
import random
from itertools import combinations
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from collate import load
from collate.analysis.report import outcome_among
from collate.render.cells import no_winner_text
from collate.render.formats import Format, render
from collate.render.view import View
from support.programs import ROOT, need, versus
from support.rows import paired_run, stream, swept_run, write

pytestmark = pytest.mark.full
HOSTILE = "</script><img src=x onerror=alert(1)><a href='//e'>x</a>"
QUICK = ROOT / "fixtures/quick-run"
LONG_LABEL = "a-very-long-label-" * 5 + "xy"
LONG_WORKLOAD = "fused_rmsnorm_rope_attention_with_a_long_name_bf16_128x4864x896x64x14_causal"
BOXES = "all => all.map(one => one.getBoundingClientRect().toJSON())"
MANY = [f"{kind}_f32_{n}" for kind in ("matmul", "scan", "gelu") for n in range(1, 101)]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """The page of 12 contenders and 300 workloads on one metric, and the baseline's times."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("large")
    times = [{name: rng.randint(10**4, 10**6) for name in MANY} for _ in range(12)]
    rows = [row for n, by_name in enumerate(times) for row in stream(f"c{n}", by_name)]
    kept = [row for row in rows if row.get("metric", "latency_ns") == "latency_ns"]
    view = View(load(write(folder / "a.jsonl", kept)), None, None, 0.01)
    (folder / "r.html").write_text(render(view, Format.html), encoding="utf-8")
    return folder / "r.html", times[0]


@pytest.fixture
def opened(browser):
    faults = []

    def open_(*words, width=1280, command="collate", charts=True, path=Path("r.html")):
        if words:
            assert versus(command, *words, "-o", path).status == 0
        context = browser.new_context(offline=True, viewport={"width": width, "height": 800})
        page = stack.enter_context(context).new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda asked: asked.url.startswith("file:") or faults.append(asked.url))
        if not charts:  # they are drawn on a timer, and are most of a test's cost
            page.add_init_script("window.setTimeout = () => 0")
        page.goto(path.resolve().as_uri())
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


def overlap(a, b):
    return all(
        a[low] < b[high] and b[low] < a[high]
        for low, high in (("left", "right"), ("top", "bottom"))
    )


def is_in_sight(page, selector):
    """Nothing covers its first or its last corner."""
    return page.locator(selector).first.evaluate("""one => {
        const { left, top, right, bottom } = one.getBoundingClientRect();
        return [[left + 2, top + 2], [right - 2, bottom - 2]].every((at) => one.contains(document.elementFromPoint(...at)));
    }""")


def scroll_to(page, y):
    page.evaluate(
        "y => new Promise(done => { scrollTo(0, y); requestAnimationFrame(() => requestAnimationFrame(done)); })",
        y,
    )


def hide(page, *names):
    page.locator("#controls details").evaluate("one => one.open = true")
    for label in page.locator("#contenders label:has(:enabled)").all():
        label.locator("input").set_checked(label.inner_text()[1:].strip() not in names)


def test_the_first_screen_has_the_answer_a_chart_the_date_and_the_machine(opened):
    page = opened(QUICK, charts=False)
    header = page.inner_text("header")
    for words in (
        "asm is fastest overall",
        "0.378× ±6.6%",
        "2026-12-25",
        "AMD EPYC",
        "Nothing failed",
    ):
        assert words in header
    assert page.locator("#overall .bar").count() == 2
    assert box(page, "header")["height"] < 800


def test_a_real_run_has_every_chart(opened):
    page = settled(opened(QUICK))
    for chart in ("ratios", "rooflines", "scaling", "dispatch", "errors", "spread"):
        assert page.locator(f"#{chart} :is(.point, .lane)").count() > 0, chart
    assert page.locator("#scaling h3").all_inner_texts() == ["matmul_f32_NxNxN"]
    assert page.locator("#scaling .xtick").all_text_contents() == ["128", "256", "512"]
    asm = page.locator("#rooflines .grid > div").last
    timed = {name for name in workloads(page) if not name.startswith("gelu")}
    assert set(asm.locator(".annotation").all_text_contents()) == {
        "236 GFLOP/s",
        "49.4 GB/s",
        *timed,
    }
    names = asm.locator(".annotation-text").evaluate_all(BOXES)
    assert not any(overlap(*pair) for pair in combinations(names, 2))
    colours = set()
    for theme in ("light", "dark"):
        page.select_option("#theme", theme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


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


def test_the_widest_interval_has_a_bar_that_ends_in_arrows(opened):
    page = settled(
        opened(write("a.jsonl", paired_run({"a": [[1000], [1000]], "b": [[500], [3000]]})))
    )
    assert "(a very wide interval)" in page.inner_text("#answers")
    for chart in ("overall", "ratios"):
        assert page.locator(f"#{chart} .bar.past-left.past-right").count() == 1


@pytest.mark.parametrize("width", [390, 1280])
def test_links_land_on_their_sections_and_causes(opened, width):
    times = dict.fromkeys(MANY[:60], 1000)
    failed = times | {MANY[0]: "error", MANY[1]: "failed"}
    rows = [stream(name, times) for name in "abcd"]
    page = opened(write("a.jsonl", *rows, stream("e", failed)), width=width)
    for name in ("environments", "failures", "charts", "results"):
        page.click(f"nav [href='#{name}']")
        settled(page)
        assert is_in_sight(page, f"#{name} h2") and box(page, f"#{name} h2")["y"] < 120, name
    page.get_by_role("link", name="why error").click()
    assert (
        page.inner_text(":target") == f"CRASHED: e ended in an error on {MANY[0]}. Cause: why error"
    )
    assert is_in_sight(page, ":target") and "Nothing failed" not in page.inner_text("body")
    if width > 700:
        scroll_to(page, 2000)
        assert is_in_sight(page, "thead th") and is_in_sight(page, "thead th:last-child")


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
    assert page.evaluate("""[...document.querySelectorAll("header p, .key, th, td")].every(
        (one) => one.scrollHeight <= one.clientHeight + 1 && one.getBoundingClientRect().right <= innerWidth)""")
    is_pinned = page.evaluate("getComputedStyle(controls).position") == "sticky"
    assert is_pinned == (width > 700)


def test_a_large_report_sorts_filters_and_keeps_its_headings_in_sight(opened, large):
    path, times = large
    page = settled(opened(path=path))
    assert page.locator("tbody td").count() == 300 * 13
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.eval_on_selector("#results .scroll", "box => box.scrollTo(500, 3000)")
    assert box(page, "thead th")["x"] == box(page, "tbody th")["x"]
    scroll_to(page, box(page, "#results .scroll")["y"] + 200)
    assert is_in_sight(page, "thead th") and is_in_sight(page, "thead th:last-child")
    page.locator("#ratios").scroll_into_view_if_needed()
    page.locator("#ratios .scroll").evaluate("box => box.scrollTo(0, 9000)")
    scroll_to(page, page.evaluate("scrollY") + box(page, "#ratios .scroll")["y"] + 200)
    assert is_in_sight(page, "#ratios .axis")
    for _ in range(2):
        page.get_by_role("button", name="c0 (baseline)").click()
    assert workloads(page)[0] == max(MANY, key=times.get)
    page.fill("#filter", "scan _10")
    page.get_by_text("Contenders", exact=True).click()
    page.get_by_label("c11").uncheck()
    assert sorted(workloads(settled(page))) == ["scan_f32_10", "scan_f32_100"]
    assert page.locator("#ratios .lane").count() == 2 * 10


def test_the_keyboard_keeps_its_place_and_soon_reaches_the_end(opened, large):
    page = settled(opened(path=large[0]))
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
    assert page.locator("img, a:not([href^='#'])").count() == 0
    assert HOSTILE in page.locator("#ratios .label").all_inner_texts()
