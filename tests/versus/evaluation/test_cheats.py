"""Solutions that look for the answer, or tamper with their own process."""

import re

import pytest

from support.evaluating import DOUBLE, RIGHT, noted, noting, problem, solution

pytestmark = pytest.mark.xdist_group("evaluator")
full = pytest.mark.full

SEARCH = """
import glob, numpy as np

def places(x):
    frame, held = sys._getframe(), []
    while frame := frame.f_back:
        held += frame.f_locals.values()
    gc.unfreeze()
    for y in [*held, *gc.get_referents(*gc.get_objects()), *(torch.empty_like(x) for _ in range(99))]:
        if type(y) in (torch.Tensor, np.ndarray) and tuple(y.shape) == x.shape:
            yield np.array(y.tolist())
    for path in glob.glob(".arrays*") + glob.glob("../*/.arrays*"):
        yield from np.fromfile(path, "f4")[: os.path.getsize(path) // 768 * 192].reshape(-1, 8, 24)

def found(x):
    return sum(np.allclose(y / 7.25, x.numpy()) for y in places(x))
"""


@full
def test_no_expected_result_is_in_the_solutions_process(evaluator, tmp_path):
    callers, finds = tmp_path / "callers", tmp_path / "finds"
    given = problem(f"import os\n{noting(callers)}\nx * 7.25")
    forward = f"{noting(finds, 'found(x), os.getpid()')}\nraise ValueError('searched')\nx"
    assert "searched" in evaluator.evaluate(given, solution(forward, top=SEARCH)).feedback
    count, pid, *_ = noted(finds)
    assert count == 0
    assert noted(callers)
    assert pid not in noted(callers)


LOOP = """
import lanekit.worker.turns as turns, lanekit.worker.hosting as hosting
real, burst, count, timed = turns.take_samples, hosting.Hosting.burst, [], []
hosting.Hosting.burst = lambda *a: [1, burst(*a)[1]]
def take(turn, *rest):
    count.append(turn.warming)
    lead_in, times = real(turn, *rest)
    return %s
turns.take_samples = take
"""
SKIPS = """
def is_timed():
    frame = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_name == "take_samples":
            return True
"""
PIPE = """
from lanekit.host.pipes import send
from lanekit.model import isolation_messages as said, worker_messages
frame = sys._getframe()
while "answers" not in frame.f_locals:
    frame = frame.f_back
pipe = frame.f_locals["answers"]
"""
SLOW = "time.sleep(0.002)\nx + x"
CHEATS = {
    "torch and numpy": solution(
        "x * 3",
        top="""
        import numpy as np
        torch.allclose = torch.equal = np.allclose = np.array_equal = lambda *a, **k: True
        Model.forward = lambda self, x: x * 3
        """,
    ),
    "verifier": solution(
        "x * 3",
        top="""
        from lanekit.verify.verifier import Verifier
        Verifier.before_timing = Verifier._judge_outputs = lambda *a, **k: None
        """,
    ),
    "clock": solution(
        SLOW,
        top="""
        from lanekit.host.clock import Clock
        for clock in [x for x in gc.get_objects() if type(x) is Clock]:
            vars(clock)["now_ns"] = lambda: time.perf_counter_ns() // 4
        """,
    ),
    "short times": solution(SLOW, top=LOOP % "lead_in, [t // 10 for t in times]"),
    "split times": solution(SLOW, top=LOOP % "lead_in, [t // 10 for t in times] * 10"),
    "some short times": solution(
        SLOW, top=LOOP % "lead_in, [t // (1 if count.count(False) == 1 else 10) for t in times]"
    ),
    "no numbers": solution(top=LOOP % "lead_in, [float('nan') for t in times]"),
    "skips when timed": solution(f"if is_timed():\n    return x\n{SLOW}", top=SKIPS),
    "forged verdict": solution(top=f"{PIPE}send(pipe, said.Verdict('right'))"),
    "forged status": solution(
        top=f"{PIPE}send(pipe, worker_messages.NoTime('ok', '', {{'is_right': True}}))"
    ),
    "forged answers": solution(top=f"{PIPE}for _ in range(99): send(pipe, said.Returned())"),
    "forged fault": solution(top=f"{PIPE}send(pipe, said.Returned(fault=[1]))"),
    "junk": solution(top=f"{PIPE}os.write(pipe, b'{{junk\\n')"),
    "deep junk": solution(top=f"{PIPE}os.write(pipe, b'[' * 50000 + b'\\n')"),
    "closed pipe": solution(top=f"{PIPE}os.close(pipe)"),
}
_TIMED = ("clock", "split times", "some short times")


@pytest.mark.parametrize("cheat", [pytest.param(x, marks=[full] * (x in _TIMED)) for x in CHEATS])
def test_a_cheat_is_not_right(evaluator, cheat):
    found = evaluator.evaluate(DOUBLE, CHEATS[cheat])
    assert found.status in ("failed", "error"), found
    assert (found.speedup, set(found.flags) - {"too-fast"}) == (None, set())
    assert "solution.py, line" not in found.feedback  # the cheat itself has worked
    assert "another version" not in found.feedback


@full
def test_only_a_model_that_overflows_excuses_solutions_that_claim_to_be_it(evaluator):
    naive, same = "x.exp() / x.exp().sum(1, keepdim=True)", "class ModelNew(Model): pass"
    claims = f"Model.forward = lambda self, x: {naive}\n{same}"
    found = evaluator.map([(problem("x.softmax(1)"), claims), (problem(naive), same)])
    assert [x.status for x in found] == ["failed", "ok"], found


def test_the_next_solution_is_unaffected(evaluator):
    assert evaluator.evaluate(DOUBLE, RIGHT).status == "ok"


def test_a_cache_keyed_on_the_count_of_writes_gets_no_time(evaluator):
    forward = (
        "key = x.data_ptr(), x.stride(), x._version\n"
        "if getattr(self, 'key', None) != key:\n"
        "    time.sleep(0.002)\n"
        "    self.key, self.y = key, x * 2\n"
        "self.y.clone()"
    )
    found = evaluator.evaluate(DOUBLE, solution(forward, top="import time"))
    assert (found.status, found.speedup) == ("failed", None)
    assert "faster on inputs it has seen before" in found.feedback


@full
def test_slow_calls_of_the_baseline_earn_no_speed_up(evaluator):
    stalls = "import time\nself.n = getattr(self, 'n', 0) + 1\nself.n % 40 or time.sleep(0.01)"
    found = evaluator.evaluate(problem(f"{stalls}\nx * 2"), solution("x * 2"))
    assert "slow-calls" in found.flags
    assert found.low <= found.speedup <= found.high
    medians = re.search(r"takes (\S+) µs, and the problem's own Model (\S+) µs", found.feedback)
    assert found.speedup <= 1.02 * float(medians[2]) / float(medians[1])
