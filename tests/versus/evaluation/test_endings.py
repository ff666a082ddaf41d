"""Evaluators of their own: short limits, other paths, and each way in which one can end."""

import os
import sys
from concurrent.futures import CancelledError

import psutil
import pytest

import versus
from support.evaluating import (
    DOUBLE,
    QUICK,
    RIGHT,
    WRONG,
    is_alive,
    noted,
    noting,
    problem,
    solution,
    straying,
    until,
)
from support.gpus import torch_cuda
from support.problems import FORWARD, LAYER
from support.programs import start

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("evaluator-endings")]
HANG = "time.sleep(999)"


def hanging(pids):
    return solution(top=f"{straying(pids)}\nstray()\n{noting(pids)}\n{HANG}")


def test_hangs_time_out_and_time_spent_stopped_is_not_charged(tmp_path):
    """With every core timing, those that load are stopped. The last hang holds the bench."""
    pids, go, before = tmp_path / "pids", tmp_path / "go", psutil.Process().children(True)
    layers, options = problem(FORWARD, LAYER), {**QUICK, "threads": os.cpu_count()}
    waits = f"{noting(pids)}\nwhile not os.path.exists('{go}'): time.sleep(0.01)"
    with versus.Evaluator(**options, timeout=2, jobs=4, dtype="bf16") as evaluator:
        assert evaluator.evaluate(layers, solution("x", LAYER)).status == "failed"
        in_bf16 = solution(f"assert x.dtype == torch.bfloat16\n{FORWARD}", LAYER, waits)
        right = evaluator.submit(layers, in_bf16)
        until(lambda: noted(pids))
        hang = evaluator.submit(layers, solution(f"{HANG}\nx"))
        until(lambda: psutil.Process(noted(pids)[0]).status() == psutil.STATUS_STOPPED)
        go.touch()
        assert (hang.result().status, right.result().status) == ("timeout", "ok")
        assert "solution.py:" in hang.result().feedback
        found = evaluator.map((layers, x) for x in (solution(init=HANG), solution(top=HANG)))
        assert [x.status for x in found] == ["timeout"] * 2

        pids.unlink()
        dropped = evaluator.submit(layers, hanging(pids))
        until(lambda: len(noted(pids)) == 2)
    with pytest.raises(CancelledError):
        dropped.result()
    assert not any(map(is_alive, noted(pids)))
    assert set(psutil.Process().children(True)) <= set(before)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux finds strays")
@pytest.mark.parametrize("ending", ["never closed, on a GPU", "killed"])
def test_nothing_outlives_the_evaluators_process(tmp_path, ending):
    pids, folder = tmp_path / "pids", tmp_path / "tmp"
    folder.mkdir()
    is_gpu = ending != "killed"
    first, env = ([WRONG, RIGHT], torch_cuda()) if is_gpu else ([], {})
    script = f"""if True:
        import sys, versus
        evaluator = versus.Evaluator(**{QUICK}, device={"cuda" if is_gpu else "cpu"!r})
        print(*(evaluator.evaluate({DOUBLE!r}, x).status for x in {first}))
        evaluator.submit({DOUBLE!r}, {hanging(pids)!r})
        sys.stdin.read()
    """
    with start(
        sys.executable, "-c", script, env={**env, "TMPDIR": str(folder)}, stdin=-1
    ) as process:
        try:
            until(lambda: len(noted(pids)) == 2)
            below = [child.pid for child in psutil.Process(process.pid).children(True)]
            if is_gpu:
                assert process.communicate(timeout=60) == (b"failed ok\n", b"")
        finally:
            process.kill()
    until(lambda: not any(map(is_alive, below)) and not list(folder.glob("versus-*")))


def test_without_forks(monkeypatch):
    """Timing would start five more Pythons."""
    monkeypatch.setenv("VERSUS_FORK", "0")
    monkeypatch.setattr("lanekit.runner.launcher.usable_cores", lambda: 1)
    before = psutil.Process().children(True)
    with versus.Evaluator(**QUICK) as evaluator:
        top = f"assert os.getppid() == {os.getpid()}"
        assert evaluator.evaluate(DOUBLE, solution("x * 3", top=top)).status == "failed"
    assert set(psutil.Process().children(True)) <= set(before)
