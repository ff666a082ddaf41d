"""The gate on `versus run`, and under `git bisect run`."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support.programs import BRIEF, BY_COST, COSTED, ROOT, SUMS, need, run, versus, write_lane

GATED = [
    "-w",
    "reduce_f32_99",
    *BRIEF,
    "--rounds",
    "2",
    "--out",
    "out",
    "--fail-if-slower",
    "3",
    *BY_COST,
]
MARKDOWN = ["--format", "markdown"]
# It starts as often as STARTS says.
TIRING = """
open("starts", "a").write("x")
if len(open("starts").read()) > int(os.environ["STARTS"]): os._exit(1)
"""


@pytest.mark.full
@pytest.mark.parametrize("starts", [0, 1])
def test_a_contender_that_stops_starting_fails_the_gate_now_and_later(starts):
    write_lane(COSTED)
    write_lane(TIRING + COSTED, "tiring.py", 'lane = Lane("tiring")')
    env = {"COST": "10", "STARTS": str(starts)}
    ran = versus("run", "mine.py", "mine.py", "tiring.py", *GATED, *MARKDOWN, env=env)
    assert (ran.status, ran.out.startswith("**Gate failed")) == (3, True)
    later = versus("collate", "out", "--fail-if-slower", "3", *BY_COST, *MARKDOWN)
    assert (later.status, later.out) == (1, ran.out)


@pytest.mark.full
def test_a_baseline_that_crashes_on_one_workload_fails_the_gate():
    write_lane(COSTED + 'lane.kernel("scan")(lambda x: os.abort())')
    write_lane(COSTED, "other.py")
    ran = versus("run", "mine.py", "other.py", *GATED, "-w", "scan_f32_9", env={"COST": "10"})
    assert (ran.status, "Gate failed: 1 crashed" in ran.out) == (1, True)


@pytest.mark.full
def test_a_mistyped_baseline_does_not_pass():
    write_lane(COSTED)
    ran = versus("run", "COST=20 mine.py", "COST=10 mine.py", *GATED, "--baseline", "typo")
    assert (ran.status, "Gate failed" in ran.out) == (1, True)


@pytest.mark.full
def test_the_documented_bisection_skips_broken_commits_and_finds_the_slow_one(monkeypatch):
    Path("repo").mkdir()
    monkeypatch.chdir("repo")
    git = [need("git"), "-c", "user.name=x", "-c", "user.email=x@example.com"]
    run(*git, "init")
    quick, slow = (COSTED.replace('os.environ["COST"]', cost) for cost in ("100", "150"))
    broken = [
        "os._exit(1)",
        None,
        'lane.kernel("reduce")(np.max)',
        'lane.kernel("scan")(np.cumsum)',
    ]
    history = [quick, *broken, quick, slow, slow]
    for number, body in enumerate(history):
        if body:
            write_lane(body)
        else:
            Path("mine.py").unlink()
        run(*git, "add", "-A")
        run(*git, "commit", "--allow-empty", "-m", f"commit {number}")
        if number == 0:
            run(*git, "tag", "v1.0")
    (script,) = re.findall(r"```sh\n(git worktree.*?)```", (ROOT / "docs/ci.md").read_text(), re.S)
    script = script.replace(
        "matmul_f32_1024", shlex.join(["reduce_f32_9", *BY_COST, *BRIEF, "--rounds", "2"])
    )
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    ran = run("sh", "-ec", script.replace("git bisect reset", "git bisect log"), env=env)
    assert re.search(r"# first bad commit: \S+ commit 6", ran.out), ran.out + ran.err
    assert "# skip:" in ran.out

    judge = next(line for line in script.splitlines() if "bisect run" in line)
    statuses = []
    for commit in run(*git, "rev-list", "--reverse", "--branches").out.split():
        run(*git, "checkout", commit)
        statuses.append(run("sh", "-c", judge.removeprefix("git bisect run "), env=env).status)
    assert statuses == [0, 125, 125, 125, 125, 0, 1, 1]


@pytest.mark.full
@pytest.mark.parametrize("failure", ["os._exit(1)", "import no_such_module"])
def test_a_worker_that_does_not_reopen_among_alternating_processes_is_an_error_row(failure):
    write_lane(COSTED)
    write_lane(TIRING.replace("os._exit(1)", failure) + COSTED, "tiring.py")
    flags = [*GATED, "--rounds", "3", "--alternate", "--format", "csv"]
    ran = versus("run", "mine.py", "tiring.py", *flags, env={"COST": "10", "STARTS": "2"})
    assert (ran.status, "did not start again" in ran.err) == (1, True)
    assert [line["runs"] for line in ran.table.values()] == ["3", "1"]


@pytest.mark.full
def test_the_baseline_may_be_named_with_its_secret_which_is_never_printed():
    write_lane(COSTED + "lane.option('--token')")
    write_lane(SUMS, "plain.py", 'lane = Lane("plain")')
    first, second = "COST=20 mine.py --token hunter2", "COST=10 mine.py --token hunter3"
    ran = versus("run", first, second, "plain.py --device x", *GATED, "--baseline", second)
    assert "1 surely slower" in " ".join(ran.out.split()) and "--resume" in ran.err
    assert "hunter" not in ran.out + ran.err
