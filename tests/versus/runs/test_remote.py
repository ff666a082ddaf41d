"""A real sshd and a real Slurm, with a remote Python 3.10 that has only NumPy 1.26."""

import os
import shlex
import signal
import socket
import textwrap
from pathlib import Path

import pytest

from collate import load
from support.programs import (
    BRIEF,
    ROOT,
    SUMS,
    VERSUS,
    all_gone,
    eventually,
    hung_processes,
    need_python,
    run,
    start,
    versus,
    write_hanging_lane,
    write_lane,
)  # fmt: skip
from support.servers import slurm, sshd

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("servers")]
W = "reduce_f32_99"
SHORT = ["-w", W, *BRIEF, "--rounds", "2", "--out", "out", "--format", "csv"]


@pytest.fixture(scope="module")
def remote_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    assert run(need_python("3.10"), "-m", "venv", folder).status == 0
    assert run(folder / "bin/pip", "install", "-q", "numpy==1.26.4").status == 0
    return folder / "bin"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return tmp_path_factory.mktemp("sshd")


@pytest.fixture(scope="module")
def env(server, remote_python):
    with sshd(server, remote_python) as reaching:
        yield reaching


def test_a_bundle_runs_over_ssh_and_collates_through_the_banner(env):
    ran = run(
        "sh",
        "-c",
        f"{shlex.join(VERSUS)} bundle asm | ssh box python3 - matmul_f32_64 --budget 0.01 > box.jsonl",
        env=env,
    )
    (column,) = (results := load("box.jsonl")).columns
    assert (ran.status, results.lost_rows, results.cells()["matmul_f32_64"][0].status) == (
        0,
        0,
        "ok",
    )
    assert (column.meta["versions"]["python"][:4], column.meta["versions"]["numpy"]) == (
        "3.10",
        "1.26.4",
    )


def test_a_kind_of_ones_own_has_one_definition_on_both_pythons(env):
    script, name = ROOT / "examples/own_kind.py", "silu_mul_f32_9x70"
    assert versus("check", f"{script}@box", "-w", name, env=env).status == 0
    ran = versus("run", script, f"{script}@box", "-w", name, *SHORT[2:], env=env)
    (line,) = (results := load("out")).report().lines
    assert (ran.status, results.warnings) == (0, []) and line.comparisons[1].ratio > 0


def test_contenders_pair_on_one_host_and_not_across_hosts(env, server):
    write_lane(SUMS)
    ran = versus("run", "mine.py@box1", "A=1 mine.py@box1", "mine.py@box2", *SHORT, env=env)
    assert ran.status == 0, ran.err
    assert [(name, line["paired_rounds"], line["marks"]) for (_, name), line in ran.table.items()] == [
        ("mine@box1", "0", ""), ("mine@box1 A=1", "2", ""), ("mine@box2", "0", "unpaired"),
    ]  # fmt: skip
    assert "Welcome" not in ran.err
    assert not list((server / "tmp").glob("versus-*"))


def test_32_hosts_run_at_the_same_time_and_lose_no_row(env, tmp_path):
    barrier = f"open(f'{tmp_path}/here-{{os.getppid()}}', 'w')\nwhile sum('here-' in n for n in os.listdir('{tmp_path}')) < 32: time.sleep(0.2)\n"
    write_lane(barrier + SUMS)
    boxes = [f"mine.py@box{n}" for n in range(32)]
    ran = versus("run", *boxes, *SHORT, "--rounds", "1", "--stall", "120", env=env)
    assert ran.status == 0, ran.err
    assert [len(path.read_text().splitlines()) for path in Path("out").glob("*.jsonl")] == [5] * 32


def test_words_stay_text_and_files_come_back(env, tmp_path):
    nasty = f"-a b 'c' \"d\" $(touch {tmp_path}/pwned) `x`; *"
    body = """
        lane.option("--word")
        open(os.path.join(os.environ["VERSUS_FILES"], "seen"), "w").write(os.environ["VALUE"])
    """
    script = write_lane(textwrap.dedent(body) + SUMS, "my $(lane) 'x'.py")
    contender = shlex.join(
        [
            f"VALUE={nasty}",
            f"{script}@box",
            f"--word={nasty}",
            "--raw",
            "--trace",
            "t.json",
            "--event-log",
            "events",
        ]
    )
    ran = versus("run", contender, *SHORT, "--via", shlex.join(["env", f"OTHER={nasty}"]), env=env)
    assert ran.status == 0, ran.err
    files = {path.name: path for path in Path("out/files").glob("*/*")}
    assert (set(files), files["seen"].read_text()) == ({"seen", "t.json", "events"}, nasty)
    results = load("out")
    assert results.columns[0].meta["config"]["word"] == nasty
    assert results.cells()[W][0].rows[0]["samples_ns"]
    assert not Path("pwned").exists()


@pytest.mark.parametrize(
    ("host", "python", "cause"),
    [
        ("refusing", None, "connection was refused"),
        ("password", None, "wants a password"),
        ("stranger", None, "host key is unknown"),
        ("box", "python9", "there is no python9 there"),
        ("box", "3.8", "need 3.10 or newer"),
        ("box", "without NumPy", "numpy is not installed"),
    ],
)
def test_each_fault_is_one_line_and_the_other_hosts_finish(env, host, python, cause):
    if python == "3.8":
        python = need_python(python)
    elif python and "NumPy" in python:
        assert run(need_python("3.10"), "-m", "venv", "--without-pip", "empty").status == 0
        python = os.path.abspath("empty/bin/python")
    Path("versus.toml").write_text(
        f'[boxes.bad]\nhost = "{host}"\n' + (f'python = "{python}"' if python else "")
    )
    write_lane(SUMS)
    ran = versus("run", "mine.py@box", "mine.py@bad", *SHORT, env=env)
    (line,) = [line for line in ran.err.splitlines() if "bad" in line]
    assert line.startswith("bad: ") and cause in line
    assert (ran.status, [line["status"] for line in ran.table.values()]) == (3, ["ok", "missing"])


def test_a_host_that_never_answers_is_given_up_on(env):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        Path("versus.toml").write_text(
            f'[boxes.mute]\nssh_options = ["-p", "{silent.getsockname()[1]}"]'
        )
        ran = versus("doctor", "mute", "--stall", "3", env=env)
    assert (ran.status, "mute: the host does not answer" in ran.err) == (3, True)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (signal.SIGKILL, "connection was cut"),
        (signal.SIGSTOP, "connection froze"),
        ("ctrl-c", "Interrupted"),
    ],
)
def test_a_lost_connection_leaves_no_process_and_resumes(env, server, fault, cause):
    write_hanging_lane()
    process = start(
        *VERSUS, "run", "mine.py@box", *SHORT, "-w", "scan_f32_9", "--stall", "8", env=env
    )
    pids = hung_processes()
    eventually(lambda: load("out").cells()[W][0].status == "ok")
    if fault == "ctrl-c":
        process.send_signal(signal.SIGINT)
    else:
        os.kill(int((server / "client").read_text()), fault)
    assert cause in process.communicate(timeout=90)[1].decode()
    assert all_gone(pids)
    assert [cells[0].status for cells in load("out").cells().values()] == ["ok", "missing"]
    Path("hang").unlink()
    assert versus("run", "--resume", "out", env=env).status == 0
    assert [cells[0].runs for cells in load("out").cells().values()] == [2, 2]


def test_doctor_reports_what_a_box_can_run(env):
    words = " ".join(versus("doctor", "box", env=env).out.split())
    assert "Python 3.10" in words and "asm ready" in words and "pip install torch" in words


def test_slurm_gives_one_allocation_and_its_queue_is_no_timeout(tmp_path_factory, remote_python):
    write_lane(SUMS + "open('jobs', 'a').write(os.environ['SLURM_JOB_ID'] + ' ')")
    with slurm(tmp_path_factory.mktemp("s")) as env:
        env["PATH"] = f"{remote_python}:{os.environ['PATH']}"
        ahead = start("srun", "sh", "-c", "touch running; sleep 12", env=env)
        eventually(Path("running").exists)
        ran = versus(
            "run", "mine.py", "mine.py", *SHORT, "--via", "srun -n 1", "--stall", "6", env=env
        )
        ahead.wait(60)
        twice = versus("run", "mine.py", "-w", W, "--via", "srun -n 2 --overcommit", env=env)
    assert (twice.status, "several tasks" in twice.err) == (2, True), twice.err
    assert [line["paired_rounds"] for line in ran.table.values()] == ["0", "2"], ran.err
    assert "queued" in ran.err
    assert Path("jobs").read_text().split()[:4] == ["2"] * 4
