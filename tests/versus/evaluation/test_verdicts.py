"""What the evaluator says of right and wrong solutions."""

import subprocess
from pathlib import Path

import pytest

import versus
from support import programs
from support.evaluating import DOUBLE, QUICK, RIGHT, WRONG, problem, solution
from support.problems import FORWARD, LAYER

pytestmark = pytest.mark.xdist_group("evaluator")
full = pytest.mark.full
LAYERS = problem(FORWARD, LAYER)
UNSCALED = solution("nn.functional.layer_norm(self.gemm(x).relu(), x.shape[1:])", LAYER)


def test_a_right_solution_has_a_speedup_within_its_interval(evaluator):
    Path("problem.py").write_text(DOUBLE)
    Path("helper_of_mine.py").write_text("def double(x):\n    return x + x\n")
    Path("mine.py").write_text(solution("double(x)", top="from helper_of_mine import double"))
    found = evaluator.evaluate("problem.py", Path("mine.py"))
    assert (found.status, found.flags) == ("ok", ["no-kernel"]), found
    assert 0 < found.low <= found.speedup <= found.high
    assert "It is right on" in found.feedback
    assert not Path("__pycache__").exists()


def test_map_keeps_its_order_and_only_ok_has_a_speedup(evaluator):
    declines = solution(top="import lanekit\nraise lanekit.Unsupported('not here')")
    found = evaluator.map([(DOUBLE, WRONG), ("x = (", RIGHT), (DOUBLE, declines), (DOUBLE, "")])
    assert [x.status for x in found] == ["failed", "error", "unsupported", "error"]
    assert [x.flags for x in found] == [[], ["bad-problem"], [], []]
    assert {(x.speedup, x.low, x.high) for x in found} == {(None, None, None)}
    assert "defines no class ModelNew" in found[3].feedback
    assert evaluator.map([]) == []


REPACKED = solution(
    "x @ self.packed + self.bias",
    "gemm = nn.Linear(features, features)\n"
    "self.packed, self.bias = gemm.weight.detach().T.contiguous(), gemm.bias.detach()",
)
LABELS = "torch.rand(shape), torch.randint(0, features, (batch_size, 1))"
DRAWN = "torch.rand(x.shape, dtype=torch.float32)"
KINDS = {
    "weights by name": (LAYERS, solution(FORWARD, f"torch.rand(3)\n{LAYER}"), UNSCALED),
    "weights by seed, repacked": (
        problem("self.gemm(x)", "self.gemm = nn.Linear(features, features)"),
        REPACKED,
        REPACKED.replace(".T.", "."),
    ),
    "in place": (problem("x.mul_(2)"), solution("x.add_(x)"), solution("x.mul_(3)")),
    "random": (
        problem(f"x + {DRAWN}"),
        solution(f"{DRAWN} + x"),
        solution(f"x - {DRAWN}"),
    ),
    "integers and several outputs": (
        problem("x.gather(1, rest[0]), x.argmax(1)", inputs=LABELS),
        solution("x.take_along_dim(rest[0], 1), x.argmax(1)"),
        solution("x.gather(1, rest[0]), x.argmin(1)"),
    ),
}


@full
@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_problem(evaluator, kind):
    given, *solutions = KINDS[kind]
    found = evaluator.map((given, x) for x in solutions)
    assert [x.status for x in found] == ["ok", "failed"], found


def test_a_solution_cannot_make_its_problem_seem_bad(evaluator):
    found = evaluator.evaluate(problem(f"x + {DRAWN}"), solution("x + 0.5"))
    assert (found.status, found.flags) == ("error", [])
    assert "Draw them with the same calls" in found.feedback


@full
def test_a_large_problem_is_judged_in_slices_to_its_last_element(evaluator):
    large = problem(sizes="features = 2100\nshape = (4096, features)")
    found = evaluator.evaluate(large, solution("y = x + x\ny[-1, -1] = 0\ny"))
    assert found.status == "failed", found
    assert "among rows" in found.feedback
    assert "[4095, 2099]" in found.feedback


@full
def test_the_verdict_is_that_of_versus_check(evaluator):
    Path("problem.py").write_text(DOUBLE)
    Path("mine.py").write_text(solution("x.abs() * 2"))
    found = evaluator.evaluate("problem.py", "mine.py")
    ran = programs.versus("check", "mine.py", "-w", "problem.py", "--seed", "1")
    assert (found.status, ran.status) == ("failed", 1)
    assert found.feedback.split(":")[0] in " ".join((ran.out + ran.err).split())


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("missing.py", "cannot read the problem"),
        (None, "not NoneType"),
        (problem("x.no_such_method()"), "no_such_method"),
    ],
    ids=["missing", "none", "raises"],
)
def test_a_bad_problem_is_flagged(evaluator, given, said):
    found = evaluator.evaluate(given, RIGHT)
    assert (found.status, found.flags) == ("error", ["bad-problem"])
    assert said in found.feedback


@pytest.mark.parametrize(
    "options",
    [
        *({name: "much"} for name in ("fit", "dtype", "math", "memory", "seed", "timeout", "set")),
        *({name: 0} for name in ("threads", "jobs", "timeout", "precision", "memory")),
        {"jobs": 1.5},
    ],
    ids=str,
)
def test_a_bad_option_is_a_value_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        versus.Evaluator(**options)


def test_a_closed_evaluator_and_bad_pairs_are_refused():
    with versus.Evaluator(**QUICK) as closed, pytest.raises(ValueError, match="pairs"):
        closed.map([DOUBLE, RIGHT])
    closed.close()
    with pytest.raises(ValueError, match="closed"):
        closed.evaluate(DOUBLE, RIGHT)


def test_no_kernel_is_decided_from_what_ran(evaluator, tmp_path):
    Path("k.c").write_text("void twice(float*x,float*y,int n){while(n--)y[n]=2*x[n];}")
    subprocess.run([programs.need("cc"), "-shared", "-fPIC", "k.c", "-o", "k.so"], check=True)
    top = (
        f"twice, at = ctypes.CDLL('{tmp_path}/k.so').twice, lambda x: ctypes.c_void_p(x.data_ptr())"
    )
    launched = "x = x.contiguous()\ny = torch.empty_like(x)\ntwice(at(x), at(y), x.numel())\ny"
    solutions = solution(launched, top=top), solution(top=top), "class ModelNew(Model): pass"
    found = evaluator.map((DOUBLE, x) for x in solutions)
    assert [x.status for x in found] == ["ok"] * 3, found
    assert ["no-kernel" in x.flags for x in found] == [False, True, True]


TRITON = """
os.environ["TRITON_INTERPRET"] = "1"
import triton, triton.language as tl

@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)
"""


@full
def test_interpreted_triton_is_right_and_has_no_time(evaluator):
    programs.need_module("triton")
    forward = "y = torch.empty_like(x)\ntwice[(1,)](x, y, x.numel(), 256)\ny"
    found = evaluator.evaluate(DOUBLE, solution(forward, top=TRITON))
    assert (found.status, found.flags, found.speedup) == ("unsupported", ["interpreted"], None)


COMPILES = """
open("k.c", "w").write("int f(void) { return undeclared_name; }")
built = subprocess.run(["cc", "-c", "k.c"], stderr=%s, text=True)
raise RuntimeError(f"Error building extension: {built.stderr}")
"""
KEPT = "if {0} not in kept:\n    kept[{0}] = {1}\nkept[{0}]{2}"
SLOWLY = "(time.sleep(0.002), x + x)[1]"


def cached(key, value="x + x", then=".clone()"):
    return solution(KEPT.format(key, value, then), top="kept = {}")


FEEDBACK = {
    "missing": ("missing.py", "error", "cannot read the solution"),
    "syntax": ("def f(:\n", "error", "line 1", "def f(:", "SyntaxError"),
    "traceback": (
        solution("helper(x)", top="def helper(x):\n    return x.nope"),
        "error",
        "in forward: return helper(x)",
        "line 5, in helper: return x.nope",
        "AttributeError",
    ),
    "compiler": (solution(top=COMPILES % "subprocess.PIPE"), "error", "k.c:1:", "undeclared_name"),
    "printed log": (solution(top=COMPILES % None), "error", "k.c:1:", "undeclared_name"),
    "shrunk": (solution("x.abs() * 2"), "failed", "has the shape [8, 24]", "it holds"),
    "same tensor": (cached(0, then=""), "failed", "cached"),
    "clone": (cached(0), "failed", "cached"),
    "by pointer": (cached("x.data_ptr()"), "failed", "cached"),
    "by content": (cached("x.numpy().tobytes()", SLOWLY), "failed", "cache of answers"),
}


@pytest.mark.parametrize("case", FEEDBACK)
def test_feedback(evaluator, case):
    given, status, *parts = FEEDBACK[case]
    found = evaluator.evaluate(DOUBLE, given)
    assert found.status == status, found
    assert all(part in found.feedback for part in parts), found
    assert "lanekit" not in found.feedback
