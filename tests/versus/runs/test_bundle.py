"""Bundles and launchers, without a server."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lanekit.model.plan import Box
from support.programs import (
    BRIEF,
    ROOT,
    SUMS,
    VIA,
    all_gone,
    hung_processes,
    run,
    start,
    versus,
    write_hanging_lane,
    write_lane,
)  # fmt: skip
from versus.runs.bundle import make_bundle
from versus.runs.faults import diagnose


@pytest.fixture
def bare(tmp_path):
    """A Python with NumPy, and without this project."""
    import numpy

    (tmp_path / "site").mkdir()
    (tmp_path / "tmp").mkdir()
    for path in Path(numpy.__file__).parents[1].glob("numpy*"):
        (tmp_path / "site" / path.name).symlink_to(path)
    return {"PYTHONPATH": str(tmp_path / "site"), "TMPDIR": str(tmp_path / "tmp")}


PYTHON = [Path(sys.base_prefix, "bin/python3"), "-s"]


def test_a_bundle_is_the_same_wherever_and_whenever_it_is_made():
    first = versus("bundle", write_lane(SUMS, "a/mine.py")).out
    os.utime(moved := write_lane(SUMS, "b/mine.py"), (0, 0))
    assert versus("bundle", moved).out == first


def test_a_bundle_carries_helpers_survives_a_crash_and_cleans_up(bare):
    script = write_lane("from helper import total\nlane.kernel('reduce')(total)", "src/mine.py")
    Path("src/helper.py").write_text(
        "import os\ntotal = lambda x: os.abort() if len(x) == 1 else x.sum()"
    )
    bundle = versus("bundle", script).out.encode()
    Path("src").rename("gone")
    ran = run(*PYTHON, "-", "reduce_f32_1", "reduce_f32_9", *BRIEF, stdin=bundle, env=bare)
    assert (ran.status, list(ran.statuses.values())) == (1, ["error", "ok"])
    assert not os.listdir("tmp")


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["asm", ROOT / "examples/assembly/gemm_x86_64.py", "torch", "tiny"]
)
def test_each_lane_runs_from_its_bundle(name, bare):
    python, env = (
        ([sys.executable], {"PYTHONPATH": ""}) if name in ("torch", "tiny") else (PYTHON, bare)
    )
    ran = run(
        *python, "-", "matmul_f32_16", *BRIEF, stdin=versus("bundle", name).out.encode(), env=env
    )
    assert ran.statuses == {"matmul_f32_16": "ok"}, ran.err


def test_a_bundle_names_the_framework_that_a_box_lacks(bare):
    ran = run(*PYTHON, "-", stdin=versus("bundle", "ttnn").out.encode(), env=bare)
    assert (ran.status, "pip install ttnn" in ran.err) == (3, True)


@pytest.mark.full
def test_a_stopped_bundle_cleans_up(bare):
    process = start(*PYTHON, "-", "scan_f32_9", stdin=subprocess.PIPE, env=bare)
    process.stdin.write(versus("bundle", write_hanging_lane()).out.encode())
    process.stdin.close()
    pids = hung_processes()
    process.send_signal(signal.SIGHUP)
    assert process.wait(60) == 129
    assert all_gone(pids) and not os.listdir("tmp")


@pytest.mark.full
def test_any_launcher_works_and_its_queue_is_no_timeout():
    write_lane(SUMS)
    Path("queue").write_text('#!/bin/sh\necho launched >> launches\nsleep 4\nexec "$@"\n')
    via = f"{VIA} sh queue"
    ran = versus(
        "run",
        "mine.py",
        "mine.py",
        "-w",
        "reduce_f32_9",
        *BRIEF,
        "--rounds",
        "2",
        "--via",
        via,
        "--stall",
        "3",
        "--format",
        "csv",
    )
    assert [line["paired_rounds"] for line in ran.table.values()] == ["0", "2"], ran.err
    assert ran.err.count("still waiting for the launcher") == 1
    assert Path("launches").read_text() == "launched\n"  # one allocation for both, and all rounds


def test_a_missing_launcher_is_one_line():
    ran = versus("run", "torch", "--via", "no-such-launcher -x")
    assert (ran.status, "cannot run no-such-launcher" in ran.err) == (3, True)


@pytest.mark.parametrize(
    "printed",
    [
        "ssh: connect to host b port 22: No route to host",
        "ssh: connect to host b port 22: Connection timed out",
    ],
)
def test_an_unreachable_host_is_named_as_such(printed):
    assert "unreachable" in diagnose(Box("b", "b"), "python3", 255, [printed], greeted=False)


def test_included_files_keep_their_places_and_never_replace_each_other(bare):
    files = {"inc/a/k.h": "a", "inc/b/k.h": "b", "inc/only.h": "c", "k.h": "d", "src/k.h": "e"}
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    names = ["../inc/a/k.h", "../inc/b/k.h", "inc/a/k.h", "inc/b/k.h", "only.h", "../k.h", "k.h"]
    reads = f"print(*(open(os.path.join(sys.path[0], n)).read() for n in {names}), sep='')\n"
    script = write_lane(reads + SUMS, "src/mine.py")
    bundle = versus("bundle", script, "--include", "inc", "--include", "k.h").out.encode()
    assert run(*PYTHON, "-", "--list", stdin=bundle, env=bare).err.split() == ["ababcde"]


@pytest.mark.full
@pytest.mark.parametrize("via", [[], ["--via", VIA]])
def test_a_bundle_is_a_contender_whichever_version_made_it(via):
    Path("other.py").write_text("raise SystemExit('the bundled lanekit ran')")
    Path("gain.txt").write_text("1")
    script = write_lane("int(open(os.path.dirname(__file__) + '/gain.txt').read())\n" + SUMS)
    files = {
        "user/mine.py": script,
        "user/gain.txt": Path("gain.txt"),
        "lanekit/launch.py": Path("other.py"),
    }
    Path("bundle.py").write_text(make_bundle("user/mine.py", files))
    flags = ["-w", "reduce_f32_9", *BRIEF, "--rounds", "1", "--format", "csv", *via]
    ran = versus("run", "bundle.py", *flags)
    assert (ran.status, [line["status"] for line in ran.table.values()]) == (0, ["ok"]), ran.err
    Path("bundle.py").write_text(Path("bundle.py").read_text()[:5000] + "lanekit")
    assert "damaged bundle" in versus("run", "bundle.py", *flags).err


def test_a_worker_of_another_version_costs_only_its_own_column():
    write_lane(SUMS)
    hello = """os.write(int(os.environ["VERSUS_WORKER"].split(",")[1]), b'{"meta": {}}\\n')"""
    write_lane(f"{hello}\nos._exit(0)", "old.py")
    ran = versus(
        "run", "mine.py", "old.py", "-w", "reduce_f32_9", *BRIEF, "--rounds", "1", "--format", "csv"
    )
    assert [line["status"] for line in ran.table.values()] == ["ok", "missing"]
    assert (ran.status, "another version of lanekit" in ran.err) == (3, True)
