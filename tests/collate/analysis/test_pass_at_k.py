"""pass@k, and the summary of a folder with several samples of a problem. The rows are made up."""

import json
from itertools import combinations
from statistics import fmean

import pytest

from collate import load
from collate.analysis.pass_at_k import mean_pass_at, pass_at
from collate.render.formats import Format, render
from collate.render.pass_at_k import pass_at_k_sentence
from collate.render.view import View
from lanekit.model.problems import NO_SOLUTION
from support.rows import stream, write

NONE, UNREACHED = "unsupported", None


@pytest.mark.parametrize("samples", range(1, 8))
def test_it_is_the_share_of_all_draws_that_hold_a_right_sample(samples):
    for right in range(samples + 1):
        for k in range(1, samples + 1):
            draws = combinations(range(samples), k)
            assert pass_at(k, samples, right) == pytest.approx(fmean(min(d) < right for d in draws))


def test_too_few_samples_are_all_drawn():
    assert [pass_at(5, *counts) for counts in ((2, 1), (2, 0), (0, 0))] == [1, 0, 0]


def test_many_samples_do_not_overflow():
    assert pass_at(1000, 2000, 1) == pytest.approx(0.5)


@pytest.mark.parametrize("arguments", [(0, 3, 1), (1, 3, 4), (1, 3, -1)])
def test_impossible_counts_are_refused(arguments):
    with pytest.raises(ValueError, match="give k of 1 or more"):
        pass_at(*arguments)


@pytest.mark.parametrize(
    ("most", "ks"),
    [(0, [1]), (1, [1]), (3, [1, 2, 3]), (10, [1, 2, 5, 10]), (64, [1, 2, 5, 10, 20, 50, 64])],
)
def test_the_usual_values_of_k_lead_up_to_the_most_samples(most, ks):
    assert list(mean_pass_at([(0, 0), (most, 0)])) == ks


def test_the_sentence_mentions_only_the_special_cases_that_occur():
    assert pass_at_k_sentence("s", [(2, 1), (2, 0)]) == (
        "Over 2 problems, s has pass@1 25% and pass@2 50%, with 1 of 4 samples right."
    )
    assert pass_at_k_sentence("s", [(2, 1), (1, 1), (0, 0)]) == (
        "Over 3 problems, s has pass@1 50% and pass@2 67%, with 2 of 3 samples right. "
        "A problem has 1 to 2 samples, and one with fewer than k draws them all. "
        "That counts 1 problem without a sample as not right."
    )
    assert "no pass@k" in pass_at_k_sentence("s", [])


def batch(times, numbers=(0, 2, 10), run="r", shard=None, folders=("s",), meta=None):
    """`times` has each sample's time or status, by problem. torch takes 900 ns."""
    rows, samples = [], [(of, *sample) for of in folders for sample in enumerate(numbers)]
    for slot, sample in enumerate([None, *samples]):
        pairing = {"run": run, "round": 0, "slot": slot, "mode": "turns", "contender": "torch"}
        pairing |= {"shard": {"index": shard, "count": 2, "batch": "b"}} if shard else {}
        of, found = "torch", {name: NONE if name == "constant" else 900 for name in times}
        if sample:
            of, place, number = sample
            pairing["contender"] = f"{of} sample {number}"
            pairing["sample"] = {"of": of, "number": number}
            found = {name: each[place] for name, each in times.items() if each[place]}
        rows += stream(of, found, pairing=pairing, planned=[*times], **(meta or {}).get(slot, {}))
    for row in (row for row in rows if "workload" in row):
        row["problem"] = {"name": row["workload"]}
        if row["workload"] == "constant":
            row["at_fault"] = "reference"
        elif row["status"] == NONE:
            row["note"] = NO_SOLUTION
    return write(f"{run}.jsonl", rows)


def view(*files):
    return View(load(*files), None, None, 0.01)


def counts(*files):
    """Of each folder, as JSON gives them."""
    contenders = json.loads(render(view(*files), Format.json))["batch"]["contenders"]
    return [
        (c["contender"], {n: (*p.values(),) for n, p in c["pass_at_k"]["by_problem"].items()})
        for c in contenders
        if "pass_at_k" in c
    ]


MIXED = {
    "late": ("failed", 100, "error"), "gap": (NONE, 100, "failed"), "never": ("failed",) * 3,
    "unsolved": (NONE,) * 3, "constant": (NONE,) * 3,
}  # fmt: skip


def test_pass_at_k_counts_every_sample_and_the_shares_only_the_first():
    shown = view(batch(MIXED))
    assert shown.summary == [
        "Over 4 problems, s has pass@1 21%, pass@2 42% and pass@3 50%, with 2 of 8 samples right. "
        "A problem has 2 to 3 samples, and one with fewer than k draws them all. "
        "That counts 1 problem without a sample as not right.",
        "s, by each problem's first sample, is right on 1 of 4 problems (25%), and right and "
        "faster than torch on 1 (25%). The rest: 2 wrong, 1 without a solution.",
        "Not counted, because the problem verifies nothing, does not fit or does not run: constant.",
    ]
    for form in (Format.table, Format.markdown, Format.html):
        assert "s has pass@1 21%, pass@2 42%" in render(shown, form)
    found = json.loads(render(shown, Format.json))["batch"]["contenders"][1]["pass_at_k"]
    assert found["scores"][-1] == {"k": 3, "share": 0.5}


def test_one_problem_is_enough():
    assert counts(batch({"a": ("failed", 100, 100)})) == [("s", {"a": (3, 2)})]


def test_a_sample_that_was_not_reached_does_not_count():
    assert counts(batch({"a": (100, UNREACHED, "failed")})) == [("s", {"a": (2, 1)})]


@pytest.mark.parametrize("second_device", ["cpu", "another"])
def test_shards_give_what_the_whole_gives(second_device):
    parts = [{name: MIXED[name] for name in names} for names in (["late", "gap"], [*MIXED][2:])]
    devices = dict.fromkeys(range(4), {"device": second_device})  # noqa: RUF024
    shards = batch(parts[0], run="a", shard=1), batch(parts[1], run="b", shard=2, meta=devices)
    assert [found for _, found in counts(*shards)] == [counts(batch(MIXED))[0][1]]


@pytest.mark.parametrize("folders", [("s", "t"), ("s", "s")])
def test_each_folder_has_its_own_score(folders):
    file = batch({"a": ("failed", 100, 100)}, folders=folders)
    assert [found for _, found in counts(file)] == [{"a": (3, 2)}] * 2


def test_a_second_run_with_one_sample_mended_has_all_its_samples():
    old = batch({"a": ("failed", 100, 100)}, run="old", meta={1: {"loaded_code": {"a.py": "1"}}})
    new = batch({"a": (100, 100, 100)}, run="new", meta={1: {"loaded_code": {"a.py": "2"}}})
    assert [found for _, found in counts(old, new)] == [{"a": (3, 2)}, {"a": (3, 3)}]


def test_a_hundred_samples_share_their_first_lines_and_gaps_take_no_line():
    times = {f"p{n}": [100 if (n + s) % 3 else "failed" for s in range(100)] for n in range(3)}
    times |= {"few": [100, *[NONE] * 99], "unsolved": [NONE] * 100}
    text = render(view(batch(times, numbers=range(100))), Format.table)
    assert text.count("WRONG") == 1 and "WRONG: a sample of s gave" in text
    assert text.count(NO_SOLUTION) == 1 and "  s sample 99 " in text
    assert max(map(len, text.splitlines())) <= 80
