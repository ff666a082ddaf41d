"""What `versus.compare` names, records and saves."""

import json
import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch

from lanekit.workloads.function.example import Example
from lanekit.workloads.function.naming import workload_of
from lanekit.workloads.function.options import CheckOptions
from support.comparing import X, timed
from versus import compare, load


def test_saved_rows_collate_as_they_were_shown(time):
    result = timed({"a": time.costing(1), "b": time.costing(2)}, name="mine", flops=10**6)
    result.save("rows.jsonl")
    results = load("rows.jsonl")
    (line,) = results.report().lines
    assert (line.workload, line.comparisons[1].ratio) == ("mine_f32_4x9", result["b"].ratio)
    assert (results.warnings, results.lost_rows) == ([], 0)
    assert {row["error_bound"] for row in line.cells[0].rows} == {"automatic"}
    assert "1.00 GFLOP/s" in str(result)


def test_a_chart_is_saved_and_leaves_matplotlib_as_it_was(time):
    result = timed({"a": time.costing(1), "b": time.costing(2)})
    with matplotlib.rc_context({"font.size": 30}):
        result.save("chart.svg")
        assert matplotlib.rcParams["font.size"] == 30
    said = re.search(
        r"a is fastest: b takes ([\d.]+)× the time of a", Path("chart.svg").read_text()
    )
    assert float(said[1]) == pytest.approx(2, abs=0.02)


def test_names_stay_text(time):
    result = timed({"<b>\x1b[2J": time.costing(1), "b": time.costing(1)}, name="<i>")
    assert "&lt;b&gt;" in result._repr_html_() and "<i>" not in result._repr_html_()
    assert "\x1b" not in str(result)


def test_cases_that_differ_have_different_names():
    def scaled(x, *others):
        return x * 2

    x, w = torch.rand(4, 8), torch.rand(8)
    cases = [(x,), (x[:2],), (x.half(),), (x.T.contiguous().T,), (x, w), (x, w[:4]), (x, w.half())]
    cases += [(x.half(), w.half()), (x, 8), (x, 1e-5), (x, "sum"), (x, "max"), (x, None), (x, [w])]
    tasks = [Example(scaled, args, CheckOptions.of(None, False, (), (), 0)) for args in cases]
    tasks.append(Example(scaled, (x,), CheckOptions.of(None, True, (), (), 0)))
    modules = (torch.nn.Linear(8, 8), torch.nn.Linear(8, 16))
    tasks += [Example(module, (x,), CheckOptions.of(None, False, (), (), 0)) for module in modules]
    specs = [workload_of(task, "rms", 0) for task in tasks]
    assert len({spec.name for spec in specs}) == len(tasks)
    assert len({(spec.identity, spec.digest) for spec in specs}) == len(tasks)
    assert [specs[0].name, specs[4].name] == ["rms_f32_4x8", "rms_f32_4x8_8"]


def test_saved_cases_stay_apart_when_collated(time):
    for length in (1, 9):
        contenders = dict.fromkeys("ab", time.costing(9, np.add))
        result = compare(contenders, (X, X[0, :length]), reference=np.add, name="add")
        result.save(f"{length}.jsonl")
    results = load("1.jsonl", "9.jsonl")
    assert (results.workloads, results.warnings) == (["add_f32_4x9_1", "add_f32_4x9_9"], [])


def test_saving_follows_the_suffix_and_spares_scripts(time):
    result = timed({"a": time.costing(9), "b": time.costing(18)})
    starts = {"c.HTML": "<!doctype", "c.txt": "a is fastest", "c.log": '{"schema"'}
    for name, start in starts.items():
        result.save(name)
        assert Path(name).read_text().lower().startswith(start)
    Path("bench.py").write_text("mine")
    Path("link.jsonl").symlink_to("bench.py")
    for name in ("bench.py", "link.jsonl"):
        with pytest.raises(ValueError, match="one of the inputs"):
            result.save(name)
    assert Path("bench.py").read_text() == "mine"


def test_a_package_that_a_function_imports_as_it_runs_has_its_version(time):
    def late(x):
        import psutil

        return np.sin(x) * bool(psutil)

    compare({"a": time.costing(1), "late": time.costing(1, late)}, (X,)).save("c.jsonl")
    rows = map(json.loads, Path("c.jsonl").read_text().splitlines())
    assert {row["system"] for row in rows if "psutil" in row.get("packages", ())} == {"late"}
