"""What the page says and draws."""

from itertools import combinations

import pytest

from support.page import QUICK, box, settled, workloads
from support.rows import paired_run, stream, swept_run, write

pytestmark = pytest.mark.full
HOSTILE = "</script><img src=x onerror=alert(1)><a href='//e'>x</a>"
BOXES = "all => all.map(one => one.getBoundingClientRect().toJSON())"


def overlap(a, b):
    return all(
        a[low] < b[high] and b[low] < a[high]
        for low, high in (("left", "right"), ("top", "bottom"))
    )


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


def test_the_widest_interval_has_a_bar_that_ends_in_arrows(opened):
    page = settled(
        opened(write("a.jsonl", paired_run({"a": [[1000], [1000]], "b": [[500], [3000]]})))
    )
    assert "(a very wide interval)" in page.inner_text("#answers")
    for chart in ("overall", "ratios"):
        assert page.locator(f"#{chart} .bar.past-left.past-right").count() == 1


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


def test_text_from_rows_stays_text(opened):
    rows = stream(
        HOSTILE, {HOSTILE: 5, "scan_f32_9": HOSTILE}, device=HOSTILE, each={"note": HOSTILE}
    )
    page = opened(write("a.jsonl", rows, stream("b", {HOSTILE: 9})))
    page.check("#details")
    assert workloads(settled(page))[0] == HOSTILE
    assert page.locator("img, a:not([href^='#'])").count() == 0
    assert HOSTILE in page.locator("#ratios .label").all_inner_texts()
