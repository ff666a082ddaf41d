"""Long and large pages stay readable, by link, by scrolling and by keyboard."""

import random

import pytest

from collate import load
from collate.render.formats import Format, render
from collate.render.view import View
from support.page import MANY, box, settled, workloads
from support.rows import stream, write

pytestmark = pytest.mark.full
LONG_LABEL = "a-very-long-label-" * 5 + "xy"
LONG_WORKLOAD = "fused_rmsnorm_rope_attention_with_a_long_name_bf16_128x4864x896x64x14_causal"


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
