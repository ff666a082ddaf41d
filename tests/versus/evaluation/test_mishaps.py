"""Whatever a solution does to its process spoils only itself, and leaves nothing behind."""

import os
import signal
import sys
import threading
from pathlib import Path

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

pytestmark = [
    pytest.mark.xdist_group("evaluator"),
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks, and finds strays"),
]
full = pytest.mark.full
HOG = "import time; held = [b'x' * 2**20 for _ in range(400)]; time.sleep(60)"
MISHAPS = {
    "segfault": ("ctypes.string_at(0)", "SIGSEGV"),
    "abort": ("os.abort()", "SIGABRT"),
    "sys.exit": ("sys.exit(0)", "SystemExit"),
    "os._exit": ("os._exit(0)", "exited with status 0"),
    "interrupt": ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    "endless thread": (
        "threading.Thread(target=time.sleep, args=[999]).start(); raise GeneratorExit",
        "GeneratorExit",
    ),
    "memory": ("bytearray(2**30)", "MemoryError"),
    "children's memory": (
        f"[p.wait() for p in [subprocess.Popen([sys.executable, '-c', {HOG!r}]) for _ in 'ab']]",
        "out of memory",
    ),
    "flood": ("[print('\\x1b[2J' * 9999) for _ in range(999)]; os._exit(1)", "It last printed"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_is_an_error_that_leaves_nothing(evaluator, tmp_path, mishap):
    pids, folder, (act, said) = tmp_path / "pids", tmp_path / "folder", MISHAPS[mishap]
    top = f"{straying(pids)}\nstray()\n{noting(pids)}\n{noting(folder, 'os.getcwd()')}"
    found = evaluator.evaluate(DOUBLE, solution(f"{act}\nx", top=top))
    assert (found.status, found.flags) == ("error", [])
    assert said in found.feedback
    assert len(found.feedback) < 5000
    assert "\x1b" not in found.feedback
    assert list(map(is_alive, noted(pids))) == [False, False]
    assert not Path(folder.read_text().strip()).exists()


def test_forks_of_a_solution_do_not_count_the_framework_again(evaluator, tmp_path):
    top = f"{straying(tmp_path / 'pids')}\nfor _ in range(8): stray()\ntime.sleep(0.3)"
    assert evaluator.evaluate(DOUBLE, solution("x * 3", top=top)).status == "failed"


def test_a_solution_that_removes_its_array_file_is_an_error(evaluator):
    top = "[os.unlink(x) for x in os.listdir() if x.startswith('.arrays')]"
    assert evaluator.evaluate(DOUBLE, solution(top=top)).status == "error"


@pytest.mark.parametrize(
    "act",
    [
        "import shutil; shutil.rmtree(os.path.dirname(os.getcwd()))",
        pytest.param("os.kill(os.getppid(), signal.SIGSTOP); time.sleep(60)", marks=full),
        pytest.param("os.kill(os.getppid(), signal.SIGKILL); time.sleep(60)", marks=full),
    ],
    ids=["removes the folders", "stops its parent", "kills its parent"],
)
def test_a_neighbour_that_is_loading_is_not_blamed(evaluator, tmp_path, act):
    pids, loading = tmp_path / "pids", tmp_path / "loading"
    waits = "while not os.path.exists({!r}): time.sleep(0.01)".format
    guard = f"assert os.getppid() != {os.getpid()} and 'versus-evaluate-' in os.path.dirname(os.getcwd())"
    culprit = f"{straying(pids)}\n{guard}\n{waits(str(loading))}\nstray()\n{act}"
    neighbour = f"{noting(loading)}\n{waits(str(pids))}\ntime.sleep(0.1)"
    found = evaluator.map((DOUBLE, solution(top=top)) for top in (culprit, neighbour))
    assert [x.status for x in found] == ["error", "ok"], found
    assert "its parent process" in found[0].feedback
    until(lambda: not any(map(is_alive, noted(pids))), 10)


def watching(pids, seen):
    """DOUBLE, whose timed Model notes a 1 for each of these that could run beside it, else a 0."""
    return problem(f"""
        import os, psutil, traceback
        if any(frame.f_code.co_name == "take_samples" for frame, _ in traceback.walk_stack(None)):
            for pid in filter(psutil.pid_exists, map(int, open({str(pids)!r}).read().split())):
                shared = os.sched_getaffinity(pid) & os.sched_getaffinity(0)
                runs = psutil.Process(pid).status() != "stopped" and bool(shared)
                {noting(seen, "int(runs)")}
        x * 2
    """)


def test_neither_a_late_stray_nor_a_neighbour_runs_beside_the_timed_model(evaluator, tmp_path):
    pids, seen, done = tmp_path / "pids", tmp_path / "seen", tmp_path / "done"
    given = watching(pids, seen)
    waits = f"{noting(pids)}\nwhile not os.path.exists('{done}'): time.sleep(0.01)"
    neighbour = evaluator.submit(given, solution("x * 3", top=waits))
    until(lambda: noted(pids))
    top = f"{straying(pids)}\nimport lanekit.worker.turns as turns\nreal, begun = turns.take_samples, []"
    top += "\nturns.take_samples = lambda turn, *rest: (turn.warming or begun or begun.append(stray()), real(turn, *rest))[1]"
    found = evaluator.evaluate(given, solution(top=top))
    done.touch()
    assert (found.status, neighbour.result().status) == ("ok", "failed"), found
    assert len(noted(pids)) > 1
    assert set(noted(seen)) == {0}
    assert not any(map(is_alive, noted(pids)))


def test_ctrl_c_ends_what_is_under_way_and_the_evaluator_goes_on(evaluator, tmp_path):
    pids, main = tmp_path / "pids", threading.get_ident()

    def interrupt():
        until(lambda: noted(pids))
        signal.pthread_kill(main, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        evaluator.map([(DOUBLE, solution(f"{noting(pids)}\ntime.sleep(999)\nx"))] * 9)
    signal.signal(signal.SIGINT, before)
    until(lambda: not any(map(is_alive, noted(pids))), 10)
    assert evaluator.evaluate(DOUBLE, RIGHT).status == "ok"


@full
def test_memory_files_and_processes_stay_flat(evaluator):
    raises, crashes = solution(top="1 / 0"), solution(top="os.abort()")
    batch = [WRONG, crashes, *[raises] * 5, *["def"] * 8]

    def use_after(count):
        found = evaluator.map((DOUBLE, x) for x in [RIGHT, *batch * count, RIGHT])
        assert [x.status for x in found] == ["ok", *(["failed"] + ["error"] * 14) * count, "ok"]
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        fds, memory = zip(*((x.num_fds(), x.memory_info().rss) for x in processes))
        return len(processes), sum(fds), sum(memory)

    before, after = use_after(1), use_after(9)
    assert after[0] <= before[0]
    assert after[1] <= before[1]
    assert after[2] < before[2] + (100 << 20)


def test_feedback_holds_no_secret(evaluator, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "madeupvalue12345")
    found = evaluator.evaluate(DOUBLE, solution("raise KeyError('bad madeupvalue12345')\nx"))
    assert "KeyError: 'bad " in found.feedback
    assert "madeupvalue" not in found.feedback


@full
def test_a_problem_that_hangs_holds_up_no_other():
    with versus.Evaluator(**QUICK, timeout=5) as own:
        hung, other = own.map([(problem("while True: pass\nx"), RIGHT), (DOUBLE, WRONG)])
    assert (hung.status, hung.flags, other.status) == ("error", ["bad-problem"], "failed")
    assert "no result within 15 s" in hung.feedback


def test_a_file_that_changes_after_submit_gets_no_verdict_of_the_new_text(evaluator, tmp_path):
    (path := tmp_path / "mine.py").write_text(WRONG)
    with evaluator._session._bench.turn:  # so that it cannot start yet
        future = evaluator.submit(DOUBLE, path)
        path.write_text(RIGHT)
    assert future.result().status == "error"
    assert "changed after it was submitted" in future.result().feedback
