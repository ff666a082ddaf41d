"""`versus.compare`, on a clock that only the contenders move."""

import itertools
import json
import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import versus
from lanekit.model.intervals import Estimate, Stopping
from support.comparing import X, timed
from support.programs import ROOT, run
from versus import BadReference, Undecided, WrongResult, compare, load


def test_entries_have_ratios_to_the_first(time):
    result = timed({"a": time.costing(1), "b": time.costing(1.5), "c": time.costing(1)})
    b = result["b"]
    assert (b.status, b.verdict, result["c"].verdict) == ("ok", "slower", "same")
    assert b.low < b.ratio < b.high and b.ratio == pytest.approx(1.5, rel=0.002)
    assert b.median_ns == pytest.approx(1.5e6, rel=0.002)
    assert "rounds in one process" in " ".join(str(result).split())


def test_sampling_stops_at_the_precision_or_else_at_the_time_limit(time):
    timed({"a": time.costing(4), "b": time.costing(4)}, time_limit=9)
    assert time.ns < 2.5e9
    time.ns = 0
    timed({"a": time.costing(4, noise=0.5), "b": time.costing(4, noise=0.5)}, time_limit=4)
    assert 4e9 < time.ns < 5.5e9


def test_a_contender_that_is_wrong_at_any_point_gets_no_time(time):
    calls, seen = itertools.count(), {}

    def cached(x):
        if x.tobytes() not in seen:
            seen[x.tobytes()] = time.costing(5)(x)
        return seen[x.tobytes()].copy()

    contenders = {
        "right": time.costing(1),
        "wrong": time.costing(1, np.cos),
        "later": time.costing(1, lambda x: np.sin(x) * (next(calls) < 499)),
        "cached": time.costing(1, cached),
        "writes": time.costing(1, lambda x: np.sin(x, out=x)),
        "at a case": time.costing(1, lambda x: np.sin(x) * (x.ndim == 2)),
        "raises": lambda x: x.missing,
    }
    result = timed(contenders, cases=[(X[0],)])
    assert [own.status for own in result.values()] == ["ok", *["failed"] * 5, "error"]
    assert [name for name, own in result.items() if own.median_ns or own.ratio] == ["right"]
    assert "after timing" in result["later"].note and "cache of answers" in result["cached"].note
    result.save("rows.jsonl")
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    assert {row["system"] for row in rows if "median_ns" in row} == {"right"}
    with pytest.raises(WrongResult, match="wrong has no time"):
        result.assert_not_slower("wrong", percent=3)


@pytest.mark.parametrize("x", [X, X[:, ::2], torch.tensor(X), torch.tensor(X).T])
def test_contenders_are_timed_on_the_same_memory(time, x):
    addresses = {name: Counter() for name in "abc"}

    def kernel(name, x):
        addresses[name][torch.as_tensor(x).data_ptr()] += 1
        return x * 3

    contenders = {name: time.costing(25, partial(kernel, name)) for name in "abc"}
    result = compare(contenders, (x,), reference=lambda x: x * 3, time_limit=0.01)
    assert [own.status for own in result.values()] == ["ok"] * 3
    ((usual, _),) = addresses["a"].most_common(1)
    assert usual != torch.as_tensor(x).data_ptr()
    # Two probes come in other objects.
    assert all(seen.total() - seen[usual] <= 2 for seen in addresses.values())


def zero(x):
    x[...] = 0


def overrun(x):
    np.lib.stride_tricks.as_strided(x, (x.size + 1,), (4,))[-1] = 0


def zero_and_raise(x):
    zero(x)
    raise RuntimeError


def spoiling(write, when):
    calls = itertools.count()

    def kernel(x):
        y = np.sin(x)
        if when(next(calls)):
            write(x)
        return y

    return kernel


@pytest.mark.full
@pytest.mark.parametrize("write", [zero, overrun])
@pytest.mark.parametrize("first_call", [0, 40, 400])
@pytest.mark.parametrize("order", list(itertools.permutations(["a", "b", "spoils"]))[::2])
def test_writing_to_the_shared_arguments_costs_the_others_nothing(time, write, first_call, order):
    def quick_on_zeros(x):
        return time.costing(1 if x.any() else 0.5)(x)

    spoils = time.costing(1, spoiling(write, lambda call: call >= first_call))
    result = timed({name: spoils if name == "spoils" else quick_on_zeros for name in order})
    assert [result[name].status for name in sorted(order)] == ["ok", "ok", "failed"]
    for name in "ab":
        assert result[name].median_ns == pytest.approx(1e6, rel=0.002)


@pytest.mark.parametrize("write", [zero, zero_and_raise])
@pytest.mark.parametrize("every", [1, 20])
def test_a_contender_that_raises_on_spoiled_arguments_is_timed_again(time, write, every):
    def picky(x):
        assert x.any()
        return np.sin(x)

    spoils = spoiling(write, lambda call: call >= 400 and call % every == 0)
    contenders = {"picky": time.costing(1, picky), "spoils": time.costing(1, spoils)}
    result = timed(contenders, reference=picky)
    assert [own.status for own in result.values()] == ["ok", "failed"]
    assert "wrote to or beside its input 'args[0]'" in result["spoils"].note


def test_a_contender_cannot_free_the_shared_memory(time):
    contenders = {"a": time.costing(1, torch.sin), "b": lambda x: x.untyped_storage().resize_(0)}
    result = compare(contenders, (torch.tensor(X)[:, ::2],))
    assert [own.status for own in result.values()] == ["ok", "error"]


def test_a_write_during_warm_up_costs_only_the_writer(time):
    once = time.costing(1, spoiling(zero, lambda call: call == 40))
    result = timed({"right": time.costing(1), "once": once})
    assert [own.status for own in result.values()] == ["ok", "failed"]
    assert "changed its input" in result["once"].note


@pytest.mark.parametrize("only_call", [400, 700])
def test_nobody_is_timed_if_the_writer_is_not_found(time, only_call):
    once = time.costing(1, spoiling(zero, lambda call: call == only_call))
    calls = itertools.count()
    later = time.costing(1, lambda x: np.sin(x) * (next(calls) < 99))
    result = timed({"once": once, "right": time.costing(1), "later": later})
    assert [own.status for own in result.values()] == ["error", "error", "failed"]
    assert not any(own.median_ns for own in result.values())
    assert "wrote to or beside 'args[0]'" in result["right"].note


def test_the_first_contender_is_the_reference_and_can_be_blamed(time):
    result = compare({"a": time.costing(1, np.cos), "b": time.costing(1)}, (X,))
    assert [own.status for own in result.values()] == ["ok", "failed"]
    with pytest.raises(BadReference, match="AttributeError"):
        compare({"a": lambda x: x.missing, "b": np.sin}, (X,))


def test_assert_not_slower_samples_until_it_can_decide(time):
    contenders = {
        name: time.costing(ms, noise=0.03) for name, ms in (("a", 4), ("b", 4.04), ("c", 4.2))
    }
    result = timed(contenders, time_limit=0.01)
    before = time.ns
    result.assert_not_slower("b", percent=3, time_limit=30)
    assert time.ns > before
    with pytest.raises(AssertionError, match=r"c takes 1\.0\d+× the time of a, and at least"):
        result.assert_not_slower("c", percent=3, time_limit=30)
    with pytest.raises(Undecided, match="either side"):
        result.assert_not_slower("b", percent=1, time_limit=1)


def test_the_times_are_the_backward_passes(time):
    def slow_forwards(x):
        y = time.costing(7, torch.sin)(x)
        y.register_hook(time.costing(1, lambda gradient: None))
        return y

    contenders = dict.fromkeys("ab", slow_forwards)
    result = compare(contenders, (torch.randn(9),), reference=torch.sin, backward=True)
    assert [own.median_ns for own in result.values()] == pytest.approx([1e6] * 2, rel=0.01)


def test_an_argument_that_is_updated_starts_each_sample_as_given(time):
    peaks = []

    def doubles(x):
        peaks.append(np.abs(x).max())
        x *= 2

    result = compare({"a": time.costing(1, doubles)}, (X,), inplace=[0])
    assert result["a"].status == "ok"
    assert 2 * np.abs(X).max() not in peaks


@pytest.mark.parametrize(
    ("contenders", "keywords", "cause"),
    [
        ("sin", {}, "a list of functions"),
        ({"a": np.sin(X)}, {}, "are functions with names"),
        ({"a": np.sin}, {"precision": 0}, "precision is"),
        ({"a": np.sin}, {"time_limit": float("nan")}, "time_limit is"),
        ({"a": np.sin}, {"flops": -1}, "flops is"),
        ({"a": np.sin}, {"cache": np.array([1, 2])}, "cache is"),
    ],
)
def test_wrong_usage_is_named(contenders, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        timed(contenders, **keywords)


@pytest.mark.full
def test_the_readmes_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(example.strip().splitlines()) == 5
    Path("example.py").write_text(example)
    ran = run(sys.executable, "example.py")
    assert ran.status == 0 and "one process" in " ".join(ran.out.split())
    assert "WRONG" not in ran.out and "error" not in ran.out


@pytest.mark.full
@pytest.mark.parametrize("backward", [False, True])
def test_a_compiled_module_is_compared_with_its_original(backward):
    module = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.LayerNorm(64), torch.nn.GELU())
    contenders = {"eager": module, "compiled": torch.compile(module)}
    result = versus.compare(contenders, (torch.randn(8, 32),), backward=backward, time_limit=0.1)
    assert [own.status for own in result.values()] == ["ok", "ok"], result


@pytest.mark.full
def test_in_a_real_jupyter_kernel():
    from jupyter_client.manager import run_kernel

    cells = [
        "import numpy as np, versus, lanekit; x = np.ones(99, 'f4'); print('to the notebook')",
        "versus.compare({'a': np.sin, 'b': lambda x: np.sin(x)}, (x,), time_limit=0.1)",
        "versus.check(np.cos, np.sin, (x,))",
        "lane = lanekit.Lane('mine'); lane.main()",
        "print('still alive')",
    ]
    shown = []
    with run_kernel(startup_timeout=120) as client:
        for cell in cells:
            client.execute_interactive(cell, timeout=300, output_hook=shown.append)
    contents = [message["content"] for message in shown]
    (table,) = [own["data"] for own in contents if "data" in own]
    assert "<table>" in table["text/html"] and "ratio" in table["text/plain"]
    wrong, redirected = [own for own in contents if "ename" in own]
    assert wrong["ename"] == "WrongResult" and "versus.compare" in redirected["evalue"]
    printed = "".join(own["text"] for own in contents if own.get("name") == "stdout")
    assert printed == "to the notebook\nstill alive\n"


def test_a_kernel_with_rare_slow_calls_does_not_win(time):
    calls = itertools.count()

    def lumpy(x):
        return time.costing(0.24 + 40 * (next(calls) % 20 == 0))(x)

    result = timed({"steady": time.costing(1), "lumpy": lumpy})
    assert result["lumpy"].median_ns == pytest.approx(0.24e6, rel=0.01)
    assert result["lumpy"].verdict == "slower" and "steady is fastest" in str(result)
    assert "some calls take far longer" in " ".join(str(result).split())
    with pytest.raises(AssertionError, match="slow calls included, and at least"):
        result.assert_not_slower("lumpy", percent=5)


def test_work_that_moved_into_a_slower_forward_pass_does_not_win(time):
    def costing(forward_ms, backward_ms):
        def kernel(x):
            y = time.costing(forward_ms, torch.sin)(x)
            y.register_hook(time.costing(backward_ms, lambda gradient: None))
            return y

        return kernel

    contenders = {"plain": costing(2, 8), "moved": costing(28, 2), "honest": costing(2, 4)}
    result = compare(contenders, (torch.randn(9),), reference=torch.sin, backward=True)
    assert [entry.ratio for entry in result.values()] == pytest.approx([1, 3, 0.5], rel=0.1)
    assert "honest is fastest" in str(result) and "the forward passes differ" in str(result)
    result.assert_not_slower("honest", percent=-45)
    with pytest.raises(AssertionError, match="of plain with the forward pass, and at least"):
        result.assert_not_slower("moved", percent=5)


def test_a_forward_pass_is_not_timed_on_its_own_output(time):
    x, updated = torch.rand(9) + 1, []

    def scales(x, w):
        updated.append(torch.equal(x, given * weights))
        y = time.costing(9, torch.Tensor.mul_)(x, w) + 0
        y.register_hook(time.costing(9, lambda gradient: None))
        return y

    given, weights = x.clone(), torch.rand(9) + 2
    result = compare(
        {"a": scales},
        (x, weights),
        reference=lambda x, w: x.mul_(w) + 0,
        backward=True,
        inplace=[0],
        time_limit=0.01,
    )
    assert result["a"].status == "ok" and not any(updated)


def test_the_interval_holds_its_95_percent_though_its_width_stopped_the_sampling(time):
    result = timed({name: time.costing(4, noise=0.02) for name in "ab"}, time_limit=60)
    result.save("rows.jsonl")
    against = load("rows.jsonl").report().lines[0].comparisons[1]
    assert (against.low, against.high) == (result["b"].low, result["b"].high)

    def miss_rate(stopping):
        """Of simulated comparisons whose truth is 0, at the spread where it is worst."""
        values, n = np.random.default_rng(0).standard_normal((20_000, 60)), np.arange(1, 61)
        means = values.cumsum(1) / n
        errors = np.sqrt(((values**2).cumsum(1) / n - means**2)[:, 7:] / (n[7:] - 1))
        widths = [Estimate(0, 1, df, stopping).interval()[1] for df in range(7, 60)]
        halves = errors * np.log(widths)
        stop = np.arange(len(values)), (halves <= 0.5).argmax(1)
        return np.mean(np.abs(means[:, 7:][stop]) > halves[stop])

    assert miss_rate(against._estimate.stopping) < 0.05 < 0.06 < miss_rate(Stopping.COUNT)
