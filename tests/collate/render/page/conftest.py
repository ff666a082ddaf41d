"""The HTML report in real Chromium, with no network."""

import contextlib
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from support.programs import need, versus


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))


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
