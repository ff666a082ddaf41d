"""Inputs for the HTML report, and ways to read it in a browser."""

from support.programs import ROOT

QUICK = ROOT / "fixtures/quick-run"
MANY = [f"{kind}_f32_{n}" for kind in ("matmul", "scan", "gelu") for n in range(1, 101)]


def settled(page):
    page.wait_for_selector("body[aria-busy=false]", timeout=120_000)
    return page


def workloads(page):
    return page.locator("tbody th").all_inner_texts()


def box(page, selector):
    return page.locator(selector).first.bounding_box()
