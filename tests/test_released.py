"""What users kept from a release still opens, resumes and runs."""

import csv
import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from collate import load
from support.programs import BRIEF, ROOT, lane, need, run, versus
from versus.runs.contenders import resolve_all

RELEASES = sorted((ROOT / "fixtures/released").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name, autouse=True)
def kept(request, tmp_path, _own_folder_and_lock):
    shutil.copytree(request.param / "project", tmp_path, dirs_exist_ok=True)
    for manifest in tmp_path.glob("*/run.json"):
        manifest.write_text(manifest.read_text().replace("/tmp/kept", str(tmp_path)))
    shutil.copytree(request.param / "examples", "examples")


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


def test_a_finished_run_gives_the_same_csv():
    ran, then = versus("collate", "finished", "--strict", "--format", "csv"), Path("finished.csv")
    assert ran.status == 0, ran.err
    assert ran.out.startswith(then.read_text().splitlines()[0])
    assert_holds(csv_lines(ran.out), csv_lines(then.read_text()))


def test_a_finished_run_gives_the_same_json():
    flags = ["--metric", "latency_ns", "--fail-if-slower", "1000", "--format", "json"]
    ran = versus("collate", "finished", *flags)
    assert ran.status == 0, ran.err
    assert_holds(json.loads(ran.out), json.loads(Path("finished.json").read_text()))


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
            meta["config"] |= {name: here["config"][name] for name in ("memory", *switches)}
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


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


def test_an_interrupted_run_of_built_in_lanes_resumes_from_its_folder_alone():
    ran = versus("run", "--resume", "interrupted-asm")
    assert ran.status == 0, ran.err
    cells = load("interrupted-asm").cells().values()
    assert [sum(cell.runs for cell in line) for line in cells] == [6, 6]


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
