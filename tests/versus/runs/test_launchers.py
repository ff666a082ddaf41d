"""What crosses a launcher, and what is left on the box."""

import os
import random
import signal
import sys
from pathlib import Path

import pytest

from collate import load
from support.programs import (
    BRIEF,
    SUMS,
    VERSUS,
    VIA,
    all_gone,
    eventually,
    hung_processes,
    run,
    start,
    versus,
    write_hanging_lane,
    write_lane,
)

W = "reduce_f32_99"
SHORT = ["-w", W, *BRIEF, "--rounds", "1", "--out", "out"]
WRITES = """
import random
for name, size in {sizes}.items():
    with open(os.path.join(os.environ["VERSUS_FILES"], name), "wb") as file:
        file.write(random.Random(size).randbytes(min(size, 1 << 20)))
        file.truncate(size)
"""


def test_files_of_any_size_arrive_whole():
    sizes = {"empty": 0, "one chunk": 1 << 18, "ragged": (1 << 19) + 1}
    write_lane(WRITES.format(sizes=sizes) + SUMS)
    assert versus("run", "mine.py", *SHORT, "--via", VIA).status == 0
    assert {path.name: path.read_bytes() for path in Path("out/files").glob("*/*")} == {
        name: random.Random(size).randbytes(size) for name, size in sizes.items()
    }


def test_a_connection_that_is_cut_during_a_file_keeps_the_rows():
    write_lane(WRITES.format(sizes={"big": 20 << 20}) + SUMS)
    Path("cut").write_text('"$@" | stdbuf -o0 head -c 1000000')
    ran = versus("run", "mine.py", *SHORT, "--via", f"{VIA} sh cut")
    assert (ran.status, "lacks a file that was still arriving" in ran.err) == (1, True)
    assert load("out").cells()[W][0].status == "ok"
    assert list(Path("out/files").glob("*/*")) == []


@pytest.mark.full
def test_a_400_mb_file_takes_little_memory_on_either_side():
    write_lane(WRITES.format(sizes={"big": 400 << 20}) + SUMS)
    peak = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    ran = run(sys.executable, "-c", peak, *VERSUS, "run", "mine.py", *SHORT, "--via", VIA)
    kilobytes = int(ran.out.split()[-1]) / (1024 if sys.platform == "darwin" else 1)
    (path,) = Path("out/files").glob("*/*")
    assert (path.stat().st_size, kilobytes < 150_000) == (400 << 20, True)
    path.unlink()


def test_a_launcher_that_starts_two_tasks_is_refused():
    write_lane(SUMS)
    Path("twice").write_text('mkfifo copy; "$@" < copy & tee copy | "$@"')
    ran = versus("run", "mine.py", *SHORT, "--via", f"{VIA} sh twice")
    assert (ran.status, "several tasks" in ran.err, ran.out) == (2, True, "")


@pytest.mark.full
@pytest.mark.parametrize("launcher", ['"$@" < /dev/null', 'read line; "$@"', 'sleep 99 | "$@"'])
def test_a_launcher_that_keeps_stdin_to_itself_is_named_as_the_cause(launcher):
    write_lane(SUMS)
    Path("greedy").write_text(launcher)
    ran = versus("run", "mine.py", *SHORT, "--via", f"{VIA} sh greedy", "--stall", "3")
    assert (ran.status, "did not pass its stdin on" in ran.err) == (3, True)


@pytest.mark.full
def test_an_agent_that_is_killed_leaves_no_process_and_no_folder():
    write_hanging_lane()
    Path("tmp").mkdir()
    Path("note").write_text('echo $$ > agent; exec "$@"')
    via = f"{VIA} TMPDIR={Path('tmp').resolve()} sh note"
    process = start(*VERSUS, "run", "mine.py", *SHORT, "-w", "scan_f32_9", "--via", via)
    pids = hung_processes()
    assert len(os.listdir("tmp")) == 2
    os.kill(int(Path("agent").read_text()), signal.SIGKILL)
    assert process.wait(60) == 1
    assert all_gone(pids) and eventually(lambda: not os.listdir("tmp"))
