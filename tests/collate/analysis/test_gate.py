"""The gate's three verdicts, on stored rows."""

import json
from pathlib import Path

import pytest

from collate import load
from collate.render.view import View
from support.programs import versus
from support.rows import paired_run, stream, text_of, write
from versus.commands.gating import GateMode, exit_status

A, B = "matmul_f32_256", "scan_f32_9"
SLOW, FAST = {A: 9000, B: 9000}, {A: 1000, B: 1000}  # so far apart that single runs decide


def diff_gate(new, old=None):
    write("old.jsonl", *(old or [stream("t", SLOW)]))
    Path("new.jsonl").write_text(new if isinstance(new, str) else "".join(map(text_of, new)))
    return View(load("new.jsonl"), None, None, 0.01, load("old.jsonl"), 3).gate


def gate_on(*paths):
    return View(load(*paths), None, None, 0.01, None, 3).gate


def statuses(gate):
    return [exit_status(gate, mode) for mode in GateMode]


def in_rounds(count, of, **settings):
    rows = paired_run({"t": [[1000 + n] for n in range(count)]}, [A, B], **settings)
    for meta in (row for row in rows if row.get("meta")):
        meta["planned"], meta["pairing"]["rounds"] = [A, B], of
    return rows


def stand_in(slot):
    pairing = {"run": "r", "round": 0, "slot": slot, "mode": "processes", "absent": True}
    return stream("u", {}, detail="did not start: no card", pairing={**pairing, "contender": "u"})


def test_it_passes_where_nothing_can_be_slower():
    gate = diff_gate([stream("t", FAST)])
    assert (gate.verdict, statuses(gate)) == ("passed", [0, 0, 0])


def test_it_fails_where_something_is_surely_slower():
    gate = diff_gate([stream("t", {A: 90_000, B: "error"})])
    assert (gate.verdict, statuses(gate)) == ("failed", [1, 1, 1])


def own_word_for_wrong():
    rows = stream("u", {A: "failed"}, foreign=True)
    return [rows[0], {**rows[1], "status": "mismatch"}]


NO_MASKS = {"flags": [{"name": "no-masks", "cause": "made up"}]}
BROKEN = {
    "a wrong newcomer": ([stream("t", FAST), stream("u", {A: "failed"})], "u, matmul_f32_256: failed"),
    "a crashed newcomer": ([stream("t", FAST), stream("u", {A: "error"})], "u, matmul_f32_256: error"),
    "another word for wrong": ([stream("t", FAST), own_word_for_wrong()], "failed its oracle"),
    "a wrong new workload": ([stream("t", {**FAST, "copy_f32_9": "failed"})], "failed its oracle"),
    "never started": ([in_rounds(3, 3), stand_in(1)], "u did not start: no card"),
    "stopped starting": ([in_rounds(3, 4), stand_in(0)], "2 of 8 results (it did not start: no card)"),
    "a run cut between rounds": ([in_rounds(3, 6)], "unfinished"),
    "a run cut inside a workload": ([in_rounds(3, 3)[:-1]], "lacks 1 of 6"),
    "cut between workloads": ([stream("t", FAST, planned=[A, B])[:5]], "cut short"),
    "cut inside a workload": ([stream("t", FAST, planned=[A, B])[:-1]], "fewer than its four"),
    "a foreign stream cut": ([stream("t", FAST, foreign=True)[:-1]], "fewer than its four"),
    "cut inside a row": (text_of(stream("t", FAST))[:-9], "could not be read"),
    "a workload is gone": ([stream("t", {A: 1000})], f"{B}: missing, and the baseline has a time"),
    "a workload is declined": ([stream("t", {**FAST, B: "unsupported"})], f"{B}: unsupported, and"),
    "declined in one run": ([stream("t", FAST), stream("t", {B: "unsupported"})], "in some of its runs"),
    "a new limit": ([stream("t", FAST, each=NO_MASKS)], "it has no-masks, and the baseline does not"),
    "a new limit in one run": ([*[stream("t", FAST) for _ in "ab"], stream("t", FAST, each=NO_MASKS)], "no-masks"),
    "no rows at all": ("", "new.jsonl is empty"),
}  # fmt: skip


@pytest.mark.parametrize("case", BROKEN)
def test_it_fails_on_a_wrong_or_missing_result(case):
    new, reason = BROKEN[case]
    gate = diff_gate(new)
    assert (gate.verdict, statuses(gate)) == ("failed", [1, 1, 125])
    assert gate.summary().startswith("Gate failed") and reason in " ".join(gate.failures)


UNDECIDED = {
    "one run at 1.5×": ([stream("t", {**FAST, A: 13_500})], f"1 could not be decided ({A})"),
    "a coarser tier": ([stream("t", FAST, each={"math": "tf32"})], f"2 at a coarser math tier ({A}, {B})"),
    "a coarser tier in one run": ([stream("t", FAST), stream("t", {A: 9}, each={"math": "bf16"})], "coarser"),
    "an unknown tier": ([stream("t", FAST, each={"math": "fp3"})], "coarser"),
    "a new workload crashes": ([stream("t", {**FAST, "copy_f32_9": "error"})], "could not be compared"),
}  # fmt: skip


@pytest.mark.parametrize("case", UNDECIDED)
def test_it_is_undecided_and_the_headline_says_why(case):
    new, reason = UNDECIDED[case]
    gate = diff_gate(new)
    assert (gate.verdict, statuses(gate)) == ("undecided", [0, 1, 125])
    assert gate.summary().startswith("Gate undecided") and reason in gate.summary()
    assert len(gate.remedies) == 1 and gate.reasons()[-1].startswith("To decide it, ")


@pytest.mark.parametrize(
    ("old", "verdict"),
    [
        ([stream("t", SLOW), stream("gone", SLOW)], "failed"),
        ([stream("t", SLOW), stream("gone", {A: "unsupported"})], "passed"),
        ([stream("t", SLOW, each=NO_MASKS)], "passed"),
        ([stream("t", SLOW, planned=[A, B])[:5]], "undecided"),
        ([stream("t", {**SLOW, B: "failed"})], "passed"),
        ([stream("t", SLOW, each={"math": "tf32"})], "passed"),
    ],
)
def test_the_old_side_fails_the_new_only_by_a_time_that_is_gone(old, verdict):
    assert diff_gate([stream("t", FAST)], old).verdict == verdict


def test_rows_that_were_filtered_to_one_metric_are_no_cut():
    rows = [row for row in stream("t", FAST) if row.get("metric", "latency_ns") == "latency_ns"]
    assert diff_gate([rows]).verdict == "passed"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [("", "failed"), ("torch is not installed\n", "failed"), ('{"role": "user"}\n', "passed")],
)
def test_a_lane_that_left_no_rows_fails_it_and_an_unrelated_file_does_not(text, verdict):
    Path("c.jsonl").write_text(text)
    assert (
        gate_on(write("a.jsonl", stream("a", SLOW), stream("b", FAST)), "c.jsonl").verdict
        == verdict
    )


@pytest.mark.parametrize("form", ["table", "markdown", "html", "csv", "bencher", "json"])
def test_every_format_gives_the_verdict(form):
    path = write("a.jsonl", paired_run({"a": [[1000]], "b": [[1500]]}))
    ran = versus("collate", path, "--fail-if-slower", "3", "--format", form)
    assert ran.status == 1
    if form == "json":
        gate = json.loads(ran.out)["gate"]
        assert (gate["verdict"], gate["undecided"], len(gate["doubts"])) == ("undecided", 1, 1)
        assert gate["remedies"][0].startswith("take about 3 more rounds, or more; a gated")
    else:
        said = ran.err if form in ("csv", "bencher") else ran.out
        assert "Gate undecided" in said and "To decide it, take about 3 more rounds" in said


def test_only_a_lenient_gate_lets_a_doubt_through():
    old, new = (write(f"{ns}.jsonl", stream("t", {A: ns})) for ns in (1000, 1500))
    for command in (
        ["diff", old, new],
        ["collate", write("a.jsonl", paired_run({"a": [[10]], "b": [[15]]}))],
    ):
        modes = ([], ["--gate", "lenient"], ["--gate", "bisect"])
        ran = [versus(*command, "--fail-if-slower", "3", *mode) for mode in modes]
        assert [one.status for one in ran] == [1, 0, 125]


def test_a_limit_that_both_sides_have_is_no_failure():
    new, old = (stream("t", times, each=NO_MASKS) for times in (FAST, SLOW))
    assert diff_gate([new], [old]).verdict == "passed"


def test_a_pass_takes_no_more_rounds_among_many_workloads_and_a_failure_does():
    def verdict(ns, count):
        turns = {"a": [[1000]] * 6, "b": [[ns + step] for step in (-12, -8, 0, 0, 8, 12)]}
        workloads = [f"scan_f32_{size}" for size in range(1, count + 1)]
        return gate_on(write("a.jsonl", paired_run(turns, workloads))).verdict

    assert [verdict(1018, count) for count in (1, 13)] == ["passed", "passed"]
    assert [verdict(1042, count) for count in (1, 13)] == ["failed", "undecided"]


def test_diff_mentions_a_wrong_newcomer_even_without_a_gate():
    old = write("old.jsonl", stream("t", SLOW), stream("before", SLOW))
    new = write("new.jsonl", stream("t", SLOW), stream("after", {A: "failed"}))
    assert versus("diff", old, new).out.startswith(f"WRONG: new after gave a wrong result on {A}")


def test_input_that_strict_refuses_does_not_pass():
    rows = b"hello\n" + text_of(stream("a", SLOW) + stream("b", FAST)).encode()
    ran = versus("collate", "-", "--strict", "--fail-if-slower", "3", stdin=rows)
    assert (ran.status, "Gate failed" in ran.out) == (1, True)


@pytest.mark.parametrize(
    ("flags", "status"),
    [(["--gate", "strict"], 2), (["--gate", "bisect", "--fail-if-slower", "3"], 125)],
)
def test_wrong_usage_of_the_gate(flags, status):
    assert versus("diff", "nowhere", "nowhere", *flags).status == status


def test_a_build_that_was_interrupted_before_its_first_result_gets_no_column():
    pairing = {"run": "r", "round": 0, "slot": 0, "mode": "turns"}
    before = stream("a", {}, pairing=pairing, source={"sha256": "before the edit"})
    path = write("a.jsonl", before, paired_run({"a": [[9000]], "b": [[1000]]}))
    assert gate_on(path).verdict == "passed"


@pytest.mark.parametrize("slot", [0, 1])
def test_a_producers_own_word_for_a_crash_fails_the_gate_of_a_run(slot):
    pairing = {"run": "r", "round": 0, "slot": slot, "mode": "turns"}
    crashed = stream("ab"[slot], {B: "oom"}, pairing=pairing)
    path = write("a.jsonl", paired_run({"a": [[9000]], "b": [[1000]]}), crashed)
    assert gate_on(path).failures == [f"{'ab'[slot]}, {B}: oom"]


def test_diff_matches_contenders_as_written_where_their_labels_changed():
    def side(times, run, **config):
        return [
            stream("t", times, config={name: value + key for name, value in config.items()},
                   pairing={"run": run, "round": 0, "slot": slot, "mode": "turns", "contender": f"t {key}"})
            for slot, key in enumerate("ab")
        ]  # fmt: skip

    gate = diff_gate(side(FAST, "new", key="x"), side(SLOW, "old"))
    assert (gate.verdict, gate.compared) == ("passed", 4)


def test_a_crash_that_did_not_come_again_keeps_it_from_passing():
    crashed = {"flags": [{"name": "crashed", "cause": "once, it died"}]}
    rows = stream("a", {"scan_f32_8": 900}), stream("b", {"scan_f32_8": 9}, each=crashed)
    assert gate_on(write("a.jsonl", *rows)).summary().startswith("Gate undecided: 1 crashed once")


@pytest.mark.parametrize(
    ("means", "verdict"),
    [
        ([1060, 1260, 1090, 1310], "undecided"),  # too noisy to replace the medians' ratio
        ([1055, 1060, 1050, 1055], "failed"),  # too near it
        ([1000, 1000, 1000, 1800], "passed"),  # one stall
    ],
)
def test_equal_medians_do_not_pass_against_the_evidence_of_the_means(means, verdict):
    rows = paired_run({"a": [[1000]] * 4, "b": [[1000]] * 4})
    for row in (row for row in rows if "pair" in row):
        row["mean_ns"] = means[int(row["pair"][1:])] if row["system"] == "b" else 1000
    path = write("a.jsonl", rows)
    gate = gate_on(path)
    assert (load(path).report().lines[0].comparisons[1].ratio, gate.verdict) == (1, verdict)
    assert all("slow calls included" in text for text in gate.failures + gate.doubts)
    assert bool(gate.remedies) == (verdict == "undecided")
