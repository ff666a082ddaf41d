"""`diff` on made-up comparisons, saved on a machine whose speed moves."""

import itertools
import random

import numpy as np
import pytest

import versus
from collate import load
from collate.render.formats import Format, render
from collate.render.view import View
from support.rows import stream, write

A, B = "matmul_f32_256", "scan_f32_9"
EVEN = {"base": 1, "mine": 0.8}
_runs = itertools.count()


def saved(
    costs, machine=1.0, edited=(), workload=A, rng=None, one_process=True, each=None, **source
):
    """Ten rounds. `edited` names the contenders whose code is new, and `source` is for all."""
    run, rows, rng = f"r{next(_runs)}", [], rng or random.Random(0)
    speeds = [machine * rng.lognormvariate(0, 0.03) for _ in range(10)]
    for slot, (name, cost) in enumerate(costs.items()):
        code = f"{name} {run if name in edited else workload}"
        for number, speed in enumerate(speeds):
            ns = round(1e6 * cost * speed * rng.lognormvariate(0, 0.005))
            pairing = {
                "run": run,
                "round": number,
                "slot": slot,
                "mode": "turns",
                "contender": name,
            }
            rows += stream(
                name,
                {workload: ns},
                each={
                    "pair": f"{run}-{number}",
                    "turns_ns": [ns],
                    **(each(name, ns) if each else {}),
                },
                pairing=pairing,
                label=name,
                **({"one_process": True} if one_process else {"loaded_code": {name: code}}),
                source={"sha256": code, "code": code, **source},
            )
    return rows


def diffed(old, new, percent=10):
    sides = (load(write(f"{age}.jsonl", *rows)) for age, rows in (("old", old), ("new", new)))
    before, after = sides
    return View(after, None, None, 0.01, before, percent)


def ratio_of(view, index):
    return view.reports()[index].lines[0].comparisons[1]


@pytest.mark.parametrize("one_process", [True, False])
@pytest.mark.parametrize("sessions", [1, 2, 3])
@pytest.mark.parametrize("machine", [1.47, 1 / 1.47])
def test_a_change_in_the_machines_speed_is_no_change(machine, sessions, one_process):
    old, new = (
        [saved(EVEN, speed, one_process=one_process) for _ in range(sessions)]
        for speed in (1, machine)
    )
    view = diffed(old, new)
    assert view.gate.verdict == "passed" and "put down to the machine" in view.gate.summary()
    assert ratio_of(view, 1).ratio == pytest.approx(1, abs=0.01)
    assert [report.lines[0].winner for report in view.reports()] == [None, None]


@pytest.mark.parametrize("edited", [(), ("mine",)])
@pytest.mark.parametrize("machine", [1, 1 / 1.47, 1 / 3])
def test_a_slower_kernel_fails_on_a_machine_that_has_become_faster(machine, edited):
    view = diffed([saved(EVEN)], [saved({**EVEN, "mine": 1.04}, machine, edited)])
    (failure,) = view.gate.failures
    assert failure.startswith(f"new mine, {A}: 1.300×")
    assert view.reports()[1].lines[0].winner.label == "old mine"


def test_a_faster_kernel_passes_on_a_machine_that_has_become_slower():
    view = diffed([saved(EVEN)], [saved({**EVEN, "mine": 0.6}, 1.47, ["mine"])])
    assert (view.gate.verdict, ratio_of(view, 1).verdict) == ("passed", "faster")
    text = " ".join(render(view, Format.table).split())
    assert "new mine is faster than old mine" in text and "control: its code is the same" in text


@pytest.mark.parametrize(
    ("costs", "edited", "verdict"),
    [
        ({"base": 1.5, "mine": 0.8}, ["base"], "failed"),
        ({"base": 1.5, "mine": 0.8}, [], "undecided"),
        ({"base": 1.5, "mine": 1.2}, ["base", "mine"], "undecided"),
        ({"base": 1.0, "mine": 1.2}, ["base"], "undecided"),
        ({"base": 3.0, "mine": 2.4}, [], "failed"),
    ],
)
def test_no_regression_hides_in_the_control(costs, edited, verdict):
    gate = diffed([saved(EVEN)], [saved(costs, edited=edited)]).gate
    assert gate.verdict == verdict and bool(gate.remedies) == (verdict == "undecided")


def test_another_version_of_the_framework_is_no_control():
    new = saved(EVEN, 1.47)
    for meta in (row for row in new if row.get("meta")):
        meta["versions"] = {**meta["versions"], "torch": "9"}
    assert diffed([saved(EVEN)], [new]).gate.verdict == "undecided"


def test_another_setting_of_one_lane_is_no_control():
    old, new = (saved(EVEN, speed, one_process=False, sha256="x", code="x") for speed in (1, 1.47))
    assert len(diffed([old], [new]).gate.failures) == 2


def test_a_lane_that_did_not_record_its_imports_is_no_control():
    old, new = (saved(EVEN, speed, one_process=False) for speed in (1, 1.47))
    for row in (*old, *new):
        row.pop("loaded_code", None)
    assert len(diffed([old], [new]).gate.failures) == 2


def test_functions_that_capture_other_values_in_each_process_are_unchanged():
    old, new = ([saved(EVEN, speed, sha256=f"{speed}{n}") for n in range(3)] for speed in (1, 1.47))
    view = diffed(old, new)
    assert (view.gate.verdict, view.gate.compared) == ("passed", 2)


@pytest.mark.parametrize("machine", [1, 1.47])
def test_the_rounds_of_one_process_are_one_run(machine):
    view = diffed([saved({"mine": 1})], [saved({"mine": 1}, machine)], percent=25)
    assert (view.gate.verdict, ratio_of(view, 0).low) == ("undecided", None)
    assert "more separate runs" in view.gate.remedies[0]


def test_the_interval_allows_for_what_one_process_cannot_show():
    rng = random.Random(0)

    def side():
        return [saved({"base": 1, "mine": rng.lognormvariate(0, 0.02)}, rng=rng)]

    found = [ratio_of(diffed(side(), side()), 1) for _ in range(40)]
    assert sum(one.low <= 1 <= one.high for one in found) >= 36


def test_all_the_runs_of_a_side_count_although_their_code_differs():
    old, new = ([saved(costs, edited=["mine"]) for _ in range(3)] for costs in (EVEN, EVEN))
    view = diffed(old, new, percent=2)
    assert [cell.runs for cell in view.reports()[1].lines[0].cells] == [30, 30]
    assert view.gate.verdict == "passed" and "vanished" not in " ".join(view.changes)
    assert "new mine has the runs of 3 builds, which count together" in view.changes

    new[2] = saved({**EVEN, "mine": 1.6}, edited=["mine"])
    assert diffed(old, new).gate.verdict == "undecided"


def test_each_workload_may_have_its_own_function_under_one_name():
    old = [saved(EVEN, workload=name) for name in (A, B)]
    new = [saved(EVEN, 1.3, ["mine"], A), saved({**EVEN, "mine": 1.2}, 0.8, ["mine"], B)]
    view = diffed(old, new)
    assert (len(view.reports()), view.gate.compared) == (2, 4)
    assert view.gate.summary().startswith(f"Gate failed: 1 surely slower ({B}).")
    assert diffed(old, new[:1]).gate.summary().startswith(f"Gate failed: 2 dropped ({B}).")


def lane(ns, helper):
    return stream("t", {A: ns}, loaded_code={"helper.py": helper})


def test_a_lanes_runs_count_together_whatever_it_imported():
    old, new = ([lane(ns + n, f"{ns}{n}") for n in range(3)] for ns in (1000, 1300))
    assert diffed(old, new).gate.summary().startswith(f"Gate failed: 1 surely slower ({A}).")


def test_builds_that_both_sides_hold_side_by_side_stay_apart():
    view = diffed([lane(1000, "a"), lane(5000, "b")], [lane(2500, "c"), lane(1000, "a")])
    assert [ratio_of(view, index).ratio for index in (0, 1)] == [1, 0.5]


def test_a_build_that_both_sides_hold_takes_no_workload_from_the_others():
    view = diffed([lane(1000, "a"), lane(1000, "b")], [lane(1000, "a")])
    assert (len(view.reports()), view.gate.failures) == (1, [])


def test_a_kernel_that_has_gained_slow_calls_fails():
    def means(mine):
        return lambda name, ns: {"mean_ns": ns * (mine if name == "mine" else 1)}

    gate = diffed([saved(EVEN, each=means(1))], [saved(EVEN, 0.7, ["mine"], each=means(2))]).gate
    (failure,) = gate.failures
    assert "2.000× the baseline's time on average, slow calls included" in failure


def test_a_slower_forward_pass_is_held_to_the_old_total():
    def forward(mine):
        return lambda name, ns: {"mean_ns": ns, "forward_ns": mine if name == "mine" else 10**7}

    costs = {"base": 1, "mine": 3}
    old, new = saved(costs, each=forward(10**7)), saved(costs, each=forward(23 * 10**6))
    view = diffed([old], [new])
    assert (view.gate.verdict, ratio_of(view, 1).ratio) == ("failed", pytest.approx(2, rel=0.02))


@pytest.mark.full
def test_a_saved_function_has_one_code_whatever_its_arrays_hold():
    def doubling(workspace, passes=1):
        return lambda x: [np.add(x, x, out=workspace).copy() for _ in range(passes)][-1]

    functions = {str(fill): doubling(np.full(4, fill, np.float32)) for fill in (0, 1)}
    functions["edited"] = doubling(np.zeros(4, np.float32), passes=2)
    x = np.arange(4, dtype=np.float32)
    versus.compare(functions, (x,), reference=lambda x: x + x, time_limit=0.001).save("f.jsonl")
    first, again, edited = (column.meta["source"] for column in load("f.jsonl").columns)
    assert first["sha256"] != again["sha256"] and first["code"] == again["code"] != edited["code"]
