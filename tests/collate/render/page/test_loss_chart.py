"""Losses in the page, under its filters. All rows are made up."""

import pytest

from collate import load
from collate.analysis.losses import loss_text, with_loss
from collate.render.view import View
from support.page import settled
from support.rows import write

pytestmark = pytest.mark.full
A, B = "matmul_f32_256", "scan_f32_9"
TIMES = {"bf16": 900_000, "int4": 400_000, "odd": 600_000}


@pytest.mark.parametrize("seed", range(12))
def test_the_page_words_losses_as_python_does(opened, random_race, seed):
    rows, _ = random_race(seed)
    page = opened(write("all.jsonl", rows), charts=False)
    for word in ("", "matmul"):
        kept = write("kept.jsonl", [row for row in rows if word in row.get("workload", word)])
        view = View(load(kept), None, None, 0.01)
        page.fill("#filter", word)
        assert page.inner_text("#answers") == view.headlines[0]
        for line, row in zip(view.reports()[0].lines, page.locator("tbody tr").all(), strict=True):
            *texts, last = row.locator("td").all_inner_texts()
            for cell, text in zip(line.cells, texts, strict=True):
                assert (f"at {loss_text(cell.loss)} loss" in text) == (cell.loss is not None)
                if cell._column is line.winner:
                    assert last == with_loss(line.winner.name, [cell.loss])


def test_the_chart_places_each_contender_and_follows_the_filter(opened, race):
    rows = race(TIMES, {"int4": [0.11, 0.02], "odd": [None, 0]}, (A, B), noise=0.02)
    page = settled(opened(write("a.jsonl", rows)))
    read = "all => all.map(plot => [plot.data.map(t => [t.x[0], t.y[0]]), plot.layout])"
    (first, layout), (second, _) = page.locator("#losses .js-plotly-plot").evaluate_all(read)
    unknown = layout["yaxis"]["tickvals"][layout["yaxis"]["ticktext"].index("unknown")]
    assert [y for _, y in first] == [0, 0.11, unknown] and [y for _, y in second] == [0, 0.02, 0]
    against = load("a.jsonl").report().lines[0].comparisons
    assert [x for x, _ in first] == pytest.approx([c.ratio for c in against], rel=1e-4)
    bars = [shape for shape in layout["shapes"] if shape.get("layer") == "between"]
    assert [bar["x0"] for bar in bars] == pytest.approx([c.low for c in against[1:]], rel=1e-4)
    assert "int4 at up to 11% loss" in page.inner_text("#overall")
    page.fill("#filter", "scan")
    assert settled(page).locator("#losses h3").all_inner_texts() == [B]
    assert "int4 at 2% loss" in page.inner_text("#overall")


def test_a_page_without_losses_does_not_speak_of_them(opened, race):
    page = settled(opened(write("a.jsonl", race(TIMES, {}))))
    assert "loss" not in page.inner_text("body")
