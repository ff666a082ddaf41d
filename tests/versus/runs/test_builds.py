"""One column is one build."""

import sys
from pathlib import Path

import pytest

from collate import load
from support.programs import BRIEF, ROOT, SUMS, lane, need, run, versus, write_lane, write_producer
from support.rows import stream, text_of, write

W = "reduce_f32_99"
TWO_ROUNDS = ["-w", W, *BRIEF, "--rounds", "2", "--out", "out"]
TOTAL = "total = lambda x: x.sum()\n"


def in_set_up(statement):
    return (
        f'@lane.setup("reduce")\ndef setup(job):\n    {statement}\n    return lambda x: x.sum()\n'
    )


def interrupt_after_one_round():
    (path,) = Path("out").glob("*.jsonl")
    path.write_text("".join(path.read_text().splitlines(True)[:5]))


def labels(*paths):
    return [column.label for column in load(*paths).columns]


def run_alone(name, *flags, **settings):
    ran = lane("mine.py", W, *flags, **settings)
    assert ran.status == 0, ran.err
    Path(name).write_text(ran.out)
    return name


def test_editing_an_imported_module_before_resuming_gives_two_columns_and_a_warning():
    write_lane("from helper import total\nlane.kernel('reduce')(total)")
    Path("helper.py").write_text(TOTAL)
    versus("run", "mine.py", *TWO_ROUNDS)
    interrupt_after_one_round()
    Path("helper.py").write_text(TOTAL + "# tuned")
    ran = versus("run", "--resume", "out", "--fail-if-slower", "1e6")
    assert "mine.py changed between rounds (helper.py)" in ran.err
    assert "1 changed between rounds" in " ".join(ran.out.split())
    first, second = labels("out")
    assert (first, second[:15]) == ("mine", "mine helper.py=")


def write_source(version):
    Path("tile.h").write_text(f"int tile = {version};")
    Path("kernel.c").write_text('#include "tile.h"')


def write_library(version):
    write_source(version)
    assert run(need("cc"), "-shared", "kernel.c", "-o", "kernel.so").status == 0


def write_module(version):
    Path("helper.py").write_text(TOTAL + "#" * version)


def write_package(version):
    site = Path("site-packages")
    (site / "fast-1.dist-info").mkdir(parents=True, exist_ok=True)
    (site / "fast.py").touch()
    (site / "fast-1.dist-info/direct_url.json").touch()
    (site / "fast-1.dist-info/RECORD").write_text(f"fast.py,sha256={version},0\n")


@pytest.mark.full
@pytest.mark.parametrize(
    ("statement", "build"),
    [
        ("import helper", write_module),
        ("import runpy; job.options.f = runpy.run_path('help' + 'er.p' + 'y')", write_module),
        ("open('kernel.c').read()", write_source),
        ("import fast", write_package),
        pytest.param(
            "ctypes.CDLL('./kernel.so')",
            write_library,
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc"),
        ),
    ],
)
def test_what_set_up_loads_is_part_of_the_build(statement, build):
    write_lane("sys.path.append(os.path.abspath('site-packages'))\n" + in_set_up(statement))
    for name, version in (("a.jsonl", 1), ("b.jsonl", 1), ("c.jsonl", 2)):
        build(version)
        run_alone(name)
    assert [column.runs for column in load(".").columns] == [2, 1]


@pytest.mark.full
def test_files_that_are_not_loaded_or_are_generated_are_no_part_of_it():
    write_lane(in_set_up("open('made.c', 'w').write(str(time.time()))"))
    for version in (1, 2, 3):
        write_module(version)
        run_alone(f"{version}.jsonl")
    assert labels(".") == ["mine"]


@pytest.mark.full
def test_a_lane_that_is_told_to_import_another_module_is_another_build():
    write_lane("__import__(os.environ['WHICH'])\n" + SUMS)
    for name in "ab":
        Path(f"{name}.py").touch()
        run_alone(f"{name}.jsonl", env={"WHICH": name})
    assert labels(".") == ["mine a.jsonl", "mine b.jsonl"]


EDITS_AND_CRASHES = """
import helper
@lane.kernel("scan")
def scan(x):
    open("helper.py", "a").write("# edited")
    os.abort()
"""


@pytest.mark.parametrize("driver", ["alone", pytest.param("run", marks=pytest.mark.full)])
def test_a_worker_that_is_started_again_after_an_edit_gets_a_column_of_its_own(driver):
    write_lane(SUMS + EDITS_AND_CRASHES)
    write_module(0)
    names = ["reduce_f32_8", "scan_f32_9", "reduce_f32_9"]
    if driver == "run":
        versus("run", "mine.py", "-w", ",".join(names), *BRIEF, "--rounds", "1", "--out", "out")
    else:
        Path("out").mkdir()
        Path("out/a.jsonl").write_text(lane("mine.py", *names).out)
    assert [[cell.status for cell in cells] for cells in load("out").cells().values()] == [
        ["ok", "missing"],
        ["error", "missing"],
        ["missing", "ok"],
    ]


@pytest.mark.full
def test_an_edit_while_the_worker_starts_is_taken_for_neither_build():
    write_lane(
        "import helper\nif 'EDIT' in os.environ and 'VERSUS_WORKER' in os.environ:\n    time.sleep(0.05)\n    open('helper.py', 'a').write('#')\n"
        + SUMS
    )
    write_module(0)
    run_alone("old code.jsonl", env={"EDIT": "1"})
    run_alone("new code.jsonl")
    assert len(labels(".")) == 2


def test_a_foreign_program_that_is_rebuilt_is_another_build():
    rows = text_of(stream("theirs", {"$1": 1000}, foreign=True))
    versus("run", write_producer(rows), *TWO_ROUNDS)
    interrupt_after_one_round()
    write_producer(rows + "\n")
    assert "changed between rounds (producer.sh)" in versus("run", "--resume", "out").err


def test_rows_that_list_no_code_agree_with_any_build():
    path = write("a.jsonl", stream("t", {W: 5}), stream("t", {W: 5}, loaded_code={"a.py": "1"}))
    assert labels(path) == ["t"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("option", "values", "named"),
    [
        (
            "--sort-key",
            ("rows", "columns", "rows"),
            ["mine sort_key=rows", "mine sort_key=columns"],
        ),
        ("--api-token", ("hunter2", "hunter3", "hunter2"), ["mine 0.jsonl", "mine 1.jsonl"]),
    ],
)
def test_redaction_merges_no_settings(option, values, named):
    write_lane(f"lane.option({option!r})\n" + SUMS)
    files = [run_alone(f"{n}.jsonl", option, value) for n, value in enumerate(values)]
    assert [(column.label, column.runs) for column in load(*files).columns] == [*zip(named, (2, 1))]
    assert not [name for name in files if "hunter" in Path(name).read_text()]


def test_files_whose_redacted_values_have_no_fingerprint_stay_apart():
    files = [write(f"{n}.jsonl", stream("t", {W: 5}, config={"key": "<redacted>"})) for n in "ab"]
    assert labels(*files) == ["t a.jsonl", "t b.jsonl"]


def test_a_source_that_an_option_names_is_part_of_the_build():
    write_lane("lane.option('--kernel')\n" + SUMS)
    for version in (1, 2):
        write_source(version)
        run_alone(f"{version}.jsonl", "--kernel=kernel.c")
    assert len(labels(".")) == 2


@pytest.mark.full
def test_a_module_that_set_up_generates_once_splits_no_column():
    statement = "os.path.exists('made.py') or open('made.py', 'w').write('#'); import made"
    write_lane(in_set_up(statement))
    assert versus("run", "mine.py", *TWO_ROUNDS, "--strict").status == 0
    assert labels("out") == ["mine"]


@pytest.mark.full
def test_the_version_of_a_users_framework_is_recorded_and_tells_builds_apart():
    Path("helper.py").write_text("import json, myfw\n")
    script = write_lane(f"import helper\n{SUMS}")
    for version in ("1.0", "2.0"):
        Path(version, "site-packages").mkdir(parents=True)
        Path(version, "site-packages/myfw.py").write_text(f"__version__ = {version!r}")
        paths = f"{ROOT / 'lanes'}:{Path(version, 'site-packages').resolve()}"
        ran = lane(script, "reduce_f32_9", env={"PYTHONPATH": paths})
        assert ran.meta["packages"] == {"myfw": version}
        Path(f"{version}.jsonl").write_text(ran.out)
    assert labels("1.0.jsonl", "2.0.jsonl") == ["mine myfw=1.0", "mine myfw=2.0"]
