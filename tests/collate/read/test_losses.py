"""Which rows carry a loss. All are made up."""

import math

import pytest

from collate import load
from support.rows import stream, write

W = "matmul_f32_256"


def cell_of(*streams):
    results = load(write("a.jsonl", *streams))
    assert results.lost_rows == 0
    (cell,) = results.cells()[W]
    return cell


def run(**fields):
    return stream("int4", {W: 1000}, each=fields)


@pytest.mark.parametrize(
    ("losses", "expected"),
    [([0.11], 0.11), ([0], 0), ([None], math.inf), ([0.1, 0.3, 0.2], 0.3), ([0.1, None], math.inf)],
)
def test_runs_give_their_largest_loss(losses, expected):
    cell = cell_of(*(run(loss=loss) for loss in losses))
    assert (cell.loss, cell.runs, cell.flag_names) == (expected, len(losses), ())
    assert [row["loss"] for row in cell.rows] == losses


def test_a_run_without_a_loss_neither_has_nor_hides_one():
    assert cell_of(run()).loss is None
    assert cell_of(run(), run(loss=0.2), run()).loss == 0.2


def test_a_wrong_result_has_no_loss():
    assert cell_of(run(loss=0.2), stream("int4", {W: "failed"})).loss is None


@pytest.mark.parametrize("loss", [2.3, "mse", -1, None, True, [0.5], {"train": 1}])
@pytest.mark.parametrize("signature", [{}, {"stream_id": "theirs"}])
def test_another_producers_loss_is_kept_and_is_not_ours(loss, signature):
    rows = stream("trainer", {W: 1000}, foreign=True, each={"loss": loss})
    cell = cell_of([row | signature for row in rows])
    assert (cell.median_ns, cell.loss, cell.first_row.get("loss")) == (1000, None, loss)


def test_the_nulls_that_a_data_frame_fills_in_are_no_losses():
    rows = run() + stream("other", {W: 500}, each={"loss": 0.1})
    names = dict.fromkeys(name for row in rows for name in row)
    cells = load(write("a.jsonl", [names | row for row in rows])).cells()[W]
    assert [cell.loss for cell in cells] == [None, 0.1]
