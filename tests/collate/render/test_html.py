"""The HTML report in real Chromium, with no network."""

import contextlib
import random
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from support.programs import ROOT, need, versus
from support.rows import stream, write

pytestmark = pytest.mark.full
HOSTILE = "</script><img src=x onerror=alert(1)><a href='//e'>x</a>"


@contextlib.contextmanager
def opened(*paths):
    assert versus("collate", *paths, "-o", "r.html").status == 0
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith("file:") or faults.append(request.url)
        )
        page.goto(Path("r.html").resolve().as_uri())
        settle(page)
        yield page
    assert faults == []


def settle(page):
    page.wait_for_selector("body[aria-busy=false]", timeout=120_000)


def workloads(page):
    return page.locator("tbody th").all_inner_texts()


def test_a_real_run_has_its_answer_and_every_chart():
    with opened(ROOT / "fixtures/quick-run") as page:
        assert "has the lowest latency on" in page.locator(".answer").first.inner_text()
        for chart in ("ratios", "rooflines", "scaling", "dispatch", "errors", "spread"):
            assert page.locator(f"#{chart} .point").count() > 0, chart
        page.select_option("#metric", label="dispatch_ns")
        assert "dispatch" in page.inner_text("#heading")
        colours = []
        for theme in ("light", "dark"):
            page.select_option("#theme", theme)
            colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert colours[0] != colours[1]


def test_12_contenders_and_300_workloads_sort_and_filter():
    rng, names = (
        random.Random(0),
        [f"{kind}_f32_{n}" for kind in ("matmul", "scan", "gelu") for n in range(1, 101)],
    )
    streams = [
        stream(f"c{n}", {name: rng.randint(10**4, 10**6) for name in names}) for n in range(12)
    ]
    slowest = max(streams[0][1:], key=lambda row: row["median_ns"])["workload"]
    with opened(write("a.jsonl", *streams)) as page:
        assert page.locator("tbody td").count() == 300 * 13
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        for _ in range(2):
            page.get_by_role("button", name="c0 (baseline)").click()
        assert workloads(page)[0] == slowest
        page.fill("#filter", "scan _10")
        page.get_by_label("c11").uncheck()
        settle(page)
        assert sorted(workloads(page)) == ["scan_f32_10", "scan_f32_100"]
        assert page.locator("#ratios .point").count() == 2 * 10


def test_text_from_rows_stays_text():
    rows = stream(
        HOSTILE, {HOSTILE: 5, "scan_f32_9": HOSTILE}, device=HOSTILE, each={"note": HOSTILE}
    )
    with opened(write("a.jsonl", rows, stream("b", {HOSTILE: 9}))) as page:
        assert workloads(page)[0] == HOSTILE
        assert page.locator("img, main a").count() == 0
        assert HOSTILE in page.locator("#ratios .ytick text").all_text_contents()
