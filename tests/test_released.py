"""What users kept from a release still opens, resumes and runs."""

import csv
import gzip
import io
import json
import os
import re
import runpy
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from collate import load
from collate.render.formats import Format, render
from collate.render.view import View
from support.programs import BRIEF, ROOT, lane, need, need_module, run, versus
from versus.runs import api
from versus.runs.contenders import resolve_all

RELEASED = ROOT / "fixtures/released"
FIRST, SECOND = "8e6a79e", "0edd995"
RUNS = ["adaptive", "batch", "sweep", "compared.jsonl", "interrupted"]  # of the second
RECORDERS_SWITCHES = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]  # exported where the second ran


def of(*releases):
    return pytest.mark.parametrize("kept", releases, indirect=True)


@pytest.fixture(params=[FIRST, SECOND], autouse=True)
def kept(request, tmp_path, _own_folder_and_lock):
    release = RELEASED / request.param
    shutil.copytree(release / "project", tmp_path, dirs_exist_ok=True)
    for manifest in tmp_path.glob("*/run.json"):
        manifest.write_text(manifest.read_text().replace("/tmp/kept", str(tmp_path)))
    shutil.copytree(release / "examples", "examples")
    return release


def assert_holds(now, then, where="the report"):
    """Later releases may add fields, and may not lose or change one."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_holds(now[name], value, f"{where}.{name}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), where


def csv_lines(text):
    def number(value):
        try:
            return float(value)
        except ValueError:
            return value

    return [{k: number(v) for k, v in line.items()} for line in csv.DictReader(io.StringIO(text))]


@of(FIRST)
def test_a_finished_run_gives_the_same_csv():
    ran, then = versus("collate", "finished", "--strict", "--format", "csv"), Path("finished.csv")
    assert ran.status == 0, ran.err
    assert ran.out.startswith(then.read_text().splitlines()[0])
    assert_holds(csv_lines(ran.out), csv_lines(then.read_text()))


@of(FIRST)
def test_a_finished_run_gives_the_same_json():
    flags = ["--metric", "latency_ns", "--fail-if-slower", "1000", "--format", "json"]
    ran = versus("collate", "finished", *flags)
    assert ran.status == 0, ran.err
    assert_holds(json.loads(ran.out), json.loads(Path("finished.json").read_text()))


@of(SECOND)
@pytest.mark.parametrize("name", RUNS)
def test_stored_results_give_the_same_reports(name):
    results, then = load(name), Path(name).with_suffix(".csv").read_text()
    now = render(View(results, None, None, 0.01), Format.csv)
    assert_holds(csv_lines(now), csv_lines(then))
    now = render(View(results, None, "latency_ns", 0.01), Format.json)
    assert_holds(json.loads(now), json.loads(Path(name).with_suffix(".json").read_text()))


@of(SECOND)
@pytest.mark.parametrize("name", RUNS)
def test_every_stored_row_is_read_with_every_field(name):
    results, files = load(name), Path(name).glob("*.jsonl") if Path(name).is_dir() else [Path(name)]
    stored = [json.loads(line) for path in files for line in path.read_text().splitlines()]
    # A null reads as an absent field.
    stored = [{name: value for name, value in row.items() if value is not None} for row in stored]
    assert (results.lost_rows, results.problems) == (0, [])
    assert all("unfinished" in text and name == "interrupted" for text in results.warnings)
    cells = [
        cell
        for metric in results.metrics
        for line in results.cells(metric).values()
        for cell in line
    ]
    read = [row for cell in cells for row in cell.rows]
    assert [row for row in stored if "workload" in row and row not in read] == []
    assert all(column.meta in stored for column in results.columns)


@of(FIRST)
def test_resuming_a_finished_run_measures_nothing():
    before = {path: path.read_bytes() for path in Path("finished").iterdir()}
    assert versus("run", "base", "change", "asm", "--resume", "--out", "finished").status == 0
    assert {path: path.read_bytes() for path in Path("finished").iterdir()} == before


def move_to_this_machine(folder):
    """People resume on the machine where they began, which the recorded rows have to name."""
    here = lane("mine.py", "reduce_f32_9", "--threads", "1").meta
    switches = [name for name in here["config"] if name in os.environ]  # such as OPENBLAS_CORETYPE
    for path in Path(folder).glob("*.jsonl"):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        for meta in (row for row in rows if row.get("meta")):
            meta |= {name: here[name] for name in ("host", "device", "detail")}
            meta["versions"] |= {name: here["versions"][name] for name in ("python", "numpy")}
            for name in RECORDERS_SWITCHES:
                meta["config"].pop(name, None)
            meta["config"] |= {name: here["config"][name] for name in ("memory", *switches)}
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@of(FIRST)
def test_an_interrupted_run_resumes_into_the_same_columns():
    move_to_this_machine("interrupted")
    assert "unfinished" in versus("collate", "interrupted").err
    ran = versus("run", "base", "change", "--resume", "--out", "interrupted")
    assert ran.status == 0, ran.err
    assert "the first rounds of base did not record what it imports" in ran.err
    results = load("interrupted")
    assert ([column.label for column in results.columns], results.warnings) == (
        ["base", "change"],
        [],
    )
    assert [line.comparisons[1].paired_rounds for line in results.report().lines] == [3, 3]


@pytest.mark.full
@of(FIRST)
def test_an_interrupted_run_of_built_in_lanes_resumes_from_its_folder_alone():
    ran = versus("run", "--resume", "interrupted-asm")
    assert ran.status == 0, ran.err
    cells = load("interrupted-asm").cells().values()
    assert [sum(cell.runs for cell in line) for line in cells] == [6, 6]


@of(SECOND)
@pytest.mark.full
def test_an_interrupted_adaptive_run_goes_on_to_its_goal():
    move_to_this_machine("interrupted")
    before = [row for line in load("interrupted").cells().values() for row in line[0].rows]
    ran = versus("run", "base", "change", "--resume", "--out", "interrupted", "--format", "json")
    assert ran.status == 0, ran.err
    assert json.loads(ran.out)["stopped"]["reason"] == "goal"
    results = load("interrupted")
    assert ([column.label for column in results.columns], results.warnings) == (
        ["base", "change"],
        [],
    )
    assert all(line.comparisons[1].paired_rounds >= 8 for line in results.report().lines)
    after = [row for line in results.cells().values() for row in line[0].rows]
    assert all(row in after for row in before)


@of(SECOND)
@pytest.mark.parametrize("name", ["adaptive", "batch", "sweep"])
def test_each_kind_of_finished_run_resumes_to_nothing(name):
    before = {path: path.read_bytes() for path in Path(name).glob("*.jsonl")}
    ran = versus(
        "run", *(["base", "change"] if name == "adaptive" else []), "--resume", "--out", name
    )
    assert ran.status == (name == "batch"), ran.err  # one of its solutions is wrong
    assert {path: path.read_bytes() for path in Path(name).glob("*.jsonl")} == before


def test_the_config_file_means_what_it_did():
    base, change, loops, far, boxed = resolve_all(
        ["base", "change", "loops", "far", "torch@container"], None, None, []
    )
    assert (base.checkout, base.box.is_here) == (str(Path.cwd()), True)
    assert change.arguments == ["--sort-key", "columns", "--warmup", "2"]
    assert change.env == {"FAST": "1", "API_TOKEN": "not-a-real-token"}
    assert loops.command == [str(Path.cwd() / "c_lane"), "{workload}"]
    assert (far.box.host, far.box.ssh_options) == ("me@login.example.com", ("-p", "2222"))
    assert (far.box.via, far.python) == (("srun", "-p", "long"), "python3.12")
    assert (far.env, far.files) == (
        {"CUDA_VISIBLE_DEVICES": "0"},
        [str(Path.cwd() / "helper.py")],
    )
    assert (boxed.box.host, boxed.box.via) == (None, ("docker", "exec", "-i", "bench"))


@pytest.mark.full
def test_the_copied_examples_run_as_contenders():
    assert run(need("cc"), "-O2", "examples/c_lane.c", "-lm", "-o", "c_lane").status == 0
    scripts = [f"examples/{name}.py" for name in ("my_lane", "numpy_lane", "assembly/gemm_x86_64")]
    flags = ["-w", "matmul_f32_64", *BRIEF, "--rounds", "1", "--format", "csv"]
    ran = versus("run", *scripts, "loops", *flags)
    assert (ran.status, [line["status"] for line in ran.table.values()]) == (0, ["ok"] * 4)


@pytest.mark.parametrize(
    ("name", "workload"), [("gemm_ptx", "matmul_f32_256"), ("gemm_gfx1100", "matmul_bf16_256")]
)
def test_the_copied_examples_for_gpus_still_register_their_kernels(name, workload):
    ran = run(sys.executable, f"examples/assembly/{name}.py", "--list", workload)
    assert (ran.status, ran.out.split()) == (0, [workload])


@of(SECOND)
@pytest.mark.full
def test_the_copied_examples_of_a_kind_and_of_triton_pass_their_checks():
    ran = versus("check", "examples/own_kind.py", "-w", "silu_mul_f32_8x100")
    assert ran.status == 0, ran.err
    need_module("triton")
    ran = versus("check", "TRITON_INTERPRET=1 examples/triton_lane.py", "-w", "softmax_f32_2x100")
    assert ran.status == 0, ran.err


@of(SECOND)
@pytest.mark.parametrize(
    ("name", "printed"),
    [
        pytest.param("README-1", r"fused .*\d×", marks=pytest.mark.full),
        pytest.param("own-operations-1", r"mine .*\d×", marks=pytest.mark.full),
        pytest.param("compare-1", r"softmax_f32_512x512 \d", marks=pytest.mark.full),
        ("reports-1", "stencil5_f32_512x512 tiny"),
        ("sweeps-1", r"sweep_block +16 +256\n.*\n4096 +\d.*\n16384 +\d"),
    ],
)
def test_a_documented_program_prints_its_results(kept, capsys, monkeypatch, name, printed):
    # Sampling to a precision and torch's compiler take a minute, and have tests of their own.
    monkeypatch.setattr("versus.run", partial(api.run, time_limit=1))
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    shutil.copytree("sweep", "results/my-sweep")
    for system in ("torch", "tiny"):
        (path,) = (ROOT / "fixtures/quick-run").glob(f"*{system}*")
        Path(f"{system}.jsonl").write_bytes(gzip.decompress(path.read_bytes()))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, a pool's noise would leave a limit undecided
    try:
        runpy.run_path(str(kept / f"docs/{name}.py"), run_name="__main__")
    finally:
        torch.set_num_threads(threads)
    assert re.search(printed, capsys.readouterr().out)


@of(SECOND)
@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "before", "after", "workload"),
    [  # a page's fragment is completed as its reader would
        ("write-a-lane-1", "", "", "softmax_f32_8x100"),
        ("own-operations-2", "", "", "silu_mul_f32_8x100"),
        ("write-a-lane-3", "import numpy as np\nfrom lanekit import *\nlane = Lane('mine')\n", "lane.main()", "matmul_f32_64"),
        ("write-a-lane-4", "", "lane.kernel('reduce')(jax.numpy.sum)\nlane.main()", "reduce_f32_100"),
        ("own-operations-3", "from lanekit import Lane\n", "lane = Lane('mine', 'torch')\nlane.kernel('token_loss')(lambda x, y: -x.log_softmax(1).gather(1, y[:, None])[:, 0])\nlane.main()", "token_loss_f32_8x100"),
    ],
)  # fmt: skip
def test_a_documented_lane_gets_a_time(kept, name, before, after, workload):
    text = (kept / f"docs/{name}.py").read_text()
    if "import jax" in text:
        need_module("jax")
    Path("documented.py").write_text(before + text + after)
    ran = lane("documented.py", workload)
    assert (ran.status, ran.statuses) == (0, {workload: "ok"}), ran.err


@of(SECOND)
def test_the_documented_assembly_lane_registers_its_kernel(kept):
    shutil.copy(kept / "docs/assembly-1.py", "gemm.py")
    shutil.copy("examples/assembly/gemm_gfx1100.s", "gemm.s")
    ran = run(sys.executable, "gemm.py", "--list", "matmul_bf16_8192")
    assert (ran.status, ran.out.split()) == (0, ["matmul_bf16_8192"])


@of(SECOND)
@pytest.mark.parametrize(
    ("name", "contenders"),
    [("ci", ["base", "change"]), ("compare", ["main", "nightly", "accy"]), ("remote", ["mine"])],
)
def test_a_documented_config_file_names_its_contenders(kept, monkeypatch, name, contenders):
    for path in ("base/x", "tinygrad/x", "work/envs/nightly/bin/python", "work/kernels/mine.py", "work/kernels/table.bin"):  # fmt: skip
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).touch(0o755)
    shutil.copy("mine.py", "work/kernels")
    shutil.copy(kept / f"docs/{name}-1.toml", "work/versus.toml")
    monkeypatch.chdir("work")
    assert [found.label for found in resolve_all(contenders, None, None, [])] == contenders
