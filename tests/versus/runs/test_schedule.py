"""Whom an open-ended run measures again, and when it stops, on a made-up machine and clock."""

import json
import random
import re
from dataclasses import asdict
from pathlib import Path

import pytest

from collate import load
from collate.read.sources import read_all
from collate.render.formats import Format, render
from collate.render.view import View
from lanekit.model.agent_messages import Waiting
from lanekit.model.goal import Goal, OpenEnded, Stop
from lanekit.model.plan import Contender, Plan
from lanekit.model.row_builder import stop_row
from support.rows import stream, text_of
from versus.runs.schedule import Evidence, Schedule

QUIET, NOISY = "reduce_f32_64", "scan_f32_64"
FILE = Path("rows.jsonl")
START_S, MATCH_S = 1.0, 0.25


def play(goal, kernels, seed=0, ends_after=None):
    """`kernels` has, by workload, each slot's (cost, spread) or status. Return the stop."""
    slots, rng = list(range(len(kernels[QUIET]))), random.Random(seed)
    contenders = [Contender(slot, f"c{slot}") for slot in slots]
    plan = Plan("r", contenders, list(kernels), 0, 0.5, goal=goal, keeps_budget=False)
    evidence = Evidence(lambda: read_all([FILE] if FILE.exists() else []), lambda r: r.report())
    schedule, spent_s, workload_s = Schedule(plan, slots, evidence), START_S, 0.0
    while not schedule.is_over and schedule.number != ends_after:
        step = schedule.next(Waiting(slots, spent_s, START_S, workload_s))
        if isinstance(step, Stop):
            end = OpenEnded(goal, schedule.spent_s, stop=step)
            append(stop_row(plan, own, own.written, schedule.number, end) for own in contenders)
            return step
        for slot in slots:
            times = {
                name: own if isinstance(own := kernels[name][slot], str) else draw(rng, *own)
                for name, playing in step.work
                if slot in playing
            }
            append(rows_of(slot, step, goal, times))
        round_s = max(step.duration_s, START_S + MATCH_S * len(step.work))
        spent_s, workload_s = spent_s + round_s, (round_s - START_S) / len(step.work)
    return None


def draw(rng, cost, spread):
    return round(1e6 * cost * rng.lognormvariate(0, spread))


def rows_of(slot, round_, goal, times):
    pairing = {"run": "r", "round": round_.number, "slot": slot, "mode": "turns"}
    pairing["open_ended"] = asdict(OpenEnded(goal, round_.spent_s))
    rows = stream(f"c{slot}", times, pairing=pairing, planned=list(times)) if times else []
    paired = (row for row in rows if "median_ns" in row)
    for row in paired:
        row |= {"pair": f"{round_.number}", "turns_ns": [row["median_ns"]]}
    return rows


def append(rows):
    with FILE.open("a") as file:
        file.write(text_of(rows))


def runs():
    return {name: [cell.runs for cell in cells] for name, cells in load(FILE).cells().items()}


def shown(form=Format.table, **options):
    return " ".join(render(View(load(FILE), None, None, 0.01, **options), form).split())


EVEN = [(1, 0), (1, 0.001), (2, 0.001)]
ONE_NOISY = {QUIET: EVEN, NOISY: [(1, 0), (1, 0.001), (1, 0.03)]}


def test_only_the_comparisons_that_need_them_get_more_rounds():
    assert play(Goal(precision=1, time_limit_s=900), ONE_NOISY).reason == "goal"
    counts = runs()
    assert counts[QUIET] == [8, 8, 8] and counts[NOISY][1] == 8
    assert 20 < counts[NOISY][0] == counts[NOISY][2] < 80
    assert "when every ratio was known to ±1%" in shown() and load(FILE).warnings == []


def test_the_time_limit_ends_it_and_the_advice_would_finish_it():
    assert play(Goal(precision=1, time_limit_s=40), ONE_NOISY).reason == "time"
    stopped = json.loads(shown(Format.json))["stopped"]
    assert 37 < stopped["seconds"] <= 43
    assert [(own["workload"], own["contender"]) for own in stopped["open"]] == [(NOISY, "c2")]
    assert "at the time limit. 1 of the 4 ratios is not yet known to ±1%" in shown()
    assert "at the time limit" in shown(Format.markdown) and "at the time limit" in shown(
        Format.html
    )

    assert play(Goal(precision=1, time_limit_s=40), ONE_NOISY) is None  # nothing is left to resume
    assert play(Goal(precision=1, time_limit_s=900), ONE_NOISY, seed=1).reason == "goal"
    more_s = json.loads(shown(Format.json))["stopped"]["seconds"] - stopped["seconds"]
    assert 1 / 3 < more_s / stopped["open"][0]["more_s"] < 3


def test_a_gate_stops_where_it_can_decide_and_decides_the_same_later():
    kernels = {QUIET: [(1, 0), (1, 0.001)], NOISY: [(1, 0), (1.1, 0.03)]}
    assert play(Goal(fail_if_slower=3, time_limit_s=900), kernels).reason == "goal"
    assert runs()[QUIET] == [4, 4] and 4 < runs()[NOISY][1] < 20
    assert "Gate failed: 1 surely slower (scan_f32_64)" in shown(fail_if_slower=3)


def test_a_gate_that_is_asked_later_says_what_it_would_take():
    play(Goal(precision=5), {QUIET: [(1, 0), (1.03, 0.02)]})
    text = shown(fail_if_slower=3)
    assert "Gate undecided" in text and "not yet surely over or under the 3% limit" in text


@pytest.mark.full
def test_work_that_is_just_within_the_limit_rarely_fails_the_gate():
    failed = 0
    for seed in range(200):
        FILE.unlink(missing_ok=True)
        play(Goal(fail_if_slower=3, time_limit_s=60), {QUIET: [(1, 0), (1.03, 0.02)]}, seed)
        failed += "Gate failed" in shown(fail_if_slower=3)
    assert failed <= 10


@pytest.mark.parametrize(("limit_s", "rounds"), [(0.001, 1), (None, 6)])
def test_a_limit_leaves_one_round_and_the_default_limit_six(limit_s, rounds, monkeypatch):
    monkeypatch.setitem(globals(), "MATCH_S", 100.0)
    assert play(Goal(precision=1, time_limit_s=limit_s), ONE_NOISY).reason == "time"
    assert runs()[NOISY] == [rounds] * 3


@pytest.mark.parametrize(
    ("kernels", "counts"),
    [
        ([(1, 0.2)], [6]),
        ([(1, 0.2), "unsupported"], [6, 1]),
        ([(1, 0.2), "error"], [6, 6]),
        (["failed", (1, 0), (1, 0.001)], [1, 8, 8]),
    ],
)
def test_what_more_rounds_cannot_help_gets_the_fewest(kernels, counts):
    assert play(Goal(precision=1, time_limit_s=900), {QUIET: kernels}).reason == "goal"
    assert runs()[QUIET] == counts


def test_a_run_that_was_cut_short_says_so_and_resumes_with_the_time_that_is_left():
    goal = Goal(precision=0.1, time_limit_s=40)
    play(goal, ONE_NOISY, ends_after=5)
    assert "is unfinished" in load(FILE).warnings[0] and "Sampling stopped" not in shown()
    assert "Gate failed" in shown(fail_if_slower=500)
    play(goal, ONE_NOISY, seed=1)
    assert load(FILE).warnings == [] and runs()[NOISY][2] > 5
    assert json.loads(shown(Format.json))["stopped"]["seconds"] <= 43


def test_once_the_gate_has_failed_only_the_other_suspects_go_on():
    kernels = {QUIET: [(1, 0), (1.5, 0.001), (1.1, 0.03)], NOISY: [(1, 0), (0.9, 0.08), (1, 0.001)]}
    assert play(Goal(fail_if_slower=3, time_limit_s=900), kernels).reason == "goal"
    assert runs()[NOISY] == [4, 4, 4] and runs()[QUIET][2] > 4
    text = shown(fail_if_slower=3)
    assert "2 surely slower" in text and "when the gate had its answer." in text


def test_rounds_that_are_too_few_for_a_gates_interval_name_no_winner():
    play(Goal(fail_if_slower=3), {QUIET: [(1, 0.02), (1, 0.02)]}, ends_after=3)
    (line,) = load(FILE).report().lines
    assert (line.winner, line.no_winner, line.comparisons[1].low) == (None, "unclear", None)


def test_a_contender_that_has_begun_to_crash_is_given_up():
    goal = Goal(precision=0.1, time_limit_s=900)
    play(goal, {QUIET: [(1, 0), (1, 0.1)]}, ends_after=3)
    assert play(goal, {QUIET: [(1, 0), "error"]}).reason == "goal"
    assert runs()[QUIET] == [6, 3] and "--resume" not in shown()


GATE = Goal(fail_if_slower=5)


def spent_s():
    return json.loads(shown(Format.json))["stopped"]["seconds"]


def test_a_gate_goes_on_past_the_usual_time_until_noisy_unchanged_code_passes():
    kernels = {
        QUIET: [(1, 0), (1, 0.005)],
        NOISY: [(1, 0), (1, 0.06)],
        "copy_f32_9": ["unsupported"] * 2,
    }
    assert play(GATE, kernels).reason == "goal"
    assert "Gate passed" in shown(fail_if_slower=5)
    assert spent_s() > 42 and runs()[QUIET] == [4, 4]  # the usual limit is 40 s


def test_a_gate_that_cannot_decide_stops_after_ten_minutes(monkeypatch):
    monkeypatch.setitem(globals(), "MATCH_S", 30.0)
    kernels = {QUIET: [(1, 0), (1.05, 0.2)]}
    assert play(GATE, kernels).reason == "time"
    assert 595 < spent_s() < 635 and "To decide it, quiet the machine" in shown(fail_if_slower=5)
    assert play(GATE, kernels) is None


def test_a_gate_that_stopped_at_an_earlier_default_resumes_until_it_is_decided(monkeypatch):
    kernels = {QUIET: [(1, 0), (1, 0.06)]}
    with monkeypatch.context() as earlier:
        earlier.setattr("versus.runs.schedule.GATE_TIME_LIMIT_S", 0.0)
        assert play(GATE, kernels, seed=2).reason == "time"
    Path("run.json").touch()
    advice = (
        r"To decide it, sample for about \d+ s more: versus run --resume --out . --time-limit 6"
    )
    assert re.search(advice, shown(fail_if_slower=5))
    assert play(GATE, kernels, seed=1).reason == "goal"
    assert "Gate passed" in shown(fail_if_slower=5)


@pytest.mark.parametrize("fault", ["unsupported", "failed"])
def test_a_gate_that_has_failed_takes_no_more_than_the_usual_time(fault):
    play(GATE, {QUIET: [(1, 0), fault], NOISY: [(1, 0), (1.06, 0.1)]})
    assert "Gate failed" in shown(fail_if_slower=5) and spent_s() < 30


def test_a_precision_does_not_stop_a_gate_before_it_is_decided():
    play(Goal(precision=20, fail_if_slower=5), {QUIET: [(1, 0), (1, 0.06)]})
    assert "Gate passed" in shown(fail_if_slower=5) and runs()[QUIET][1] > 8


def test_a_precision_beside_a_decided_gate_gets_the_usual_time():
    goal = Goal(precision=0.01, fail_if_slower=50)
    assert play(goal, {QUIET: [(1, 0), (1, 0.02)]}).reason == "time" and spent_s() < 20


def test_ratios_that_the_gate_does_not_judge_do_not_hold_it_up():
    play(GATE, {QUIET: EVEN[:2] + EVEN[:1], NOISY: ["unsupported", (1, 0), (1.05, 0.1)]})
    assert "Gate passed" in shown(fail_if_slower=5) and runs()[NOISY] == [1, 4, 4]
