"""How soon the HTML report of 12 contenders and 300 workloads can be read and used."""

from __future__ import annotations

import random
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from harness import ROOT, VERSUS, test_support, timed

WORKLOADS = [f"{kind}_f32_{n}" for kind in ("matmul", "scan", "gelu") for n in range(1, 101)]
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def write_page(folder: Path) -> Path:
    """Of made-up rows: six paired rounds."""
    rows, rng = test_support("rows"), random.Random(0)
    runs = [
        rows.paired_run(
            {f"c{n}": [[rng.randint(10**5, 10**6)] for _ in range(6)] for n in range(12)}, [name]
        )
        for name in WORKLOADS
    ]
    stored, page = rows.write(str(folder / "a.jsonl"), *runs), folder / "report.html"
    timed([*VERSUS, "collate", stored, "-o", str(page)], cwd=ROOT)
    return page


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path, trials = write_page(Path(folder)), []
        for _ in range(5):
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page, began = browser.new_page(), time.perf_counter()
            page.goto(path.as_uri())
            page.evaluate(PAINTED)
            shown_s = time.perf_counter() - began
            page.fill("#filter", "scan")
            page.evaluate(PAINTED)
            trials.append((shown_s, time.perf_counter() - began))
            browser.close()
        shown_s, filtered_s = map(median, zip(*trials))
        size = path.stat().st_size / 1e6
    print(f"{size:.0f} MB: painted after {shown_s:.2f} s, and filtered after {filtered_s:.2f} s")


if __name__ == "__main__":
    main()
