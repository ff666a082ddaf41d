"""However a solution holds its weights, it is checked on other values of them."""

import textwrap
from pathlib import Path

import pytest
import torch

from lanekit import Lane
from lanekit.model.errors import NotMeasured
from lanekit.model.problems import Problem
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.model.worker_messages import Assign, Finish, Prepare, Resolve
from support.in_process import local_worker
from support.problems import write_problem, write_solution

LAYERS = "self.gemm = nn.Linear(features, features)\nself.norm = nn.BatchNorm1d(features)"
FORWARD = "self.norm(self.gemm(x))"
FOLD = """
    scale = {norm}.weight / {deviation}
    self.w = ({gemm}.weight * scale[:, None]).detach().T.contiguous()
    self.b = (({gemm}.bias - {mean}) * scale + {norm}.bias).detach()
"""
STATISTICS = "self.register_buffer('mean', torch.zeros(features))\nself.register_buffer('var', torch.ones(features))"


def folding(keeps=True, mean="{norm}.running_mean", deviation="({norm}.running_var + 1e-5).sqrt()"):
    prefix = "self." if keeps else ""
    fold = textwrap.dedent(FOLD).replace("{mean}", mean).replace("{deviation}", deviation)
    init = LAYERS.replace("self.", prefix) + fold.format(gemm=f"{prefix}gemm", norm=f"{prefix}norm")
    return init, "x @ self.w + self.b"


SCRATCH = f"{LAYERS}\nself.scratch = torch.zeros(1)"
AFFINE = "self.gamma, self.beta = nn.Parameter(torch.ones(features)), nn.Parameter(torch.zeros(features))"
RENAMED = f"self.register_buffer('spare', torch.zeros(3))\nself.fc = nn.Linear(features, features)\n{AFFINE}\n{STATISTICS}"
LAZY = "self.s = self.norm.weight / (self.norm.running_var + 1e-5).sqrt() if self.s is None else self.s"
RIGHT = {
    "scratch": (SCRATCH, FORWARD),
    "folds": folding(),
    "folds and drops its layers": folding(keeps=False),
    "folds in place": (f"{LAYERS}\nn = self.norm\ns = (n.weight / (n.running_var + 1e-5).sqrt()).detach()\nself.gemm.weight.data.mul_(s[:, None])\nself.gemm.bias.data.sub_(n.running_mean).mul_(s).add_(n.bias.data)", "self.gemm(x)"),
    "folds on its first call": (f"{LAYERS}\nself.s = None", f"{LAZY}\n(self.gemm(x) - self.norm.running_mean) * self.s + self.norm.bias"),
    "has another seed and a cache": (f"torch.rand(3)\n{LAYERS}\nself.s = None", f"{LAZY}\n(self.gemm(x) - self.norm.running_mean) * self.s + self.norm.bias"),
    "reads a weight and its copy": (f"{LAYERS}\nself.half_w = self.gemm.weight.detach() / 2", "self.norm(x @ (self.gemm.weight / 2 + self.half_w).T + self.gemm.bias)"),
    "packs under other names": (f"{RENAMED}\nself.packed = torch.stack([self.gamma, self.beta, self.mean, self.var]).detach()", "g, b, m, v = self.packed\n(self.fc(x) - m) / (v + 1e-5).sqrt() * g + b"),
    "has weights of other shapes": (RENAMED.replace("(features))", "(1, features))"), "(self.fc(x) - self.mean) / (self.var + 1e-5).sqrt() * self.gamma + self.beta"),
    "folds a deep copy": (folding()[0].replace("nn.BatchNorm1d(features)", "__import__('copy').deepcopy(nn.BatchNorm1d(features))"), folding()[1]),
    "keeps a copy in its class": (f"{LAYERS}\nif not hasattr(type(self), 'wt'): type(self).wt = self.gemm.weight.detach().T.contiguous()", "self.norm(x @ self.wt + self.gemm.bias)"),
}  # fmt: skip
WRONG = {
    "skips the norm beside a scratch": (SCRATCH, "self.gemm(x) / (1 + 1e-5) ** 0.5"),
    "skips the norm and repacks": ("self.gemm = nn.Linear(features, features)\nself.wt = self.gemm.weight.detach().T.contiguous()", "(x @ self.wt + self.gemm.bias) / (1 + 1e-5) ** 0.5"),
    "folds without the mean": folding(mean="0"),
    "folds the variance without a root": folding(keeps=False, deviation="{norm}.running_var / (1 + 1e-5) ** 0.5"),
}  # fmt: skip


@pytest.fixture(autouse=True)
def _threads_kept():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def measure(init, forward, golden=None, model=(LAYERS, FORWARD)):
    problem = Problem("p", str(Path(write_problem("p.py", *model)).resolve()))
    solution = str(Path(write_solution("s.py", init, forward)).resolve())
    lane = Lane("test", "torch")
    lane.problems()
    worker = local_worker(lane, ["--device", "cpu", "--budget", "0.001"])
    worker.perform(Assign([problem], {"p": solution}))
    (spec,) = worker.perform(Resolve(["p"])).specs
    worker.perform(Prepare(spec, 0, golden))
    worker.perform(TurnRequest(LATENCY, 1))
    return worker.perform(Finish(10**15, with_golden=True))


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_solution_passes_without_a_flag(name):
    assert not measure(*RIGHT[name]).fields.get("flags")


@pytest.mark.parametrize("name", WRONG)
def test_one_that_is_right_only_on_the_starting_weights_fails(name):
    with pytest.raises(NotMeasured, match=r"on the probe with the weight norm\.") as raised:
        measure(*WRONG[name])
    assert raised.value.status == "failed"


def test_a_later_round_builds_it_again_too():
    golden = measure(*folding()).golden
    assert "checked_against" in measure(*folding(), golden).fields
    with pytest.raises(NotMeasured, match="running_mean"):
        measure(*folding(mean="0"), golden)


TABLES = "for name in 'ab': self.register_buffer(name, torch.arange(1.0, features + 1))"
CLONES = """
    from copy import deepcopy
    layer = nn.Sequential(nn.Linear(features, features), nn.LayerNorm(features))
    self.a, self.b = deepcopy(layer), deepcopy(layer)
"""
# By name: the constructor, a right forward pass, and one that takes a weight for its twin.
TWINS = {
    "tables": (TABLES, "x * self.a + self.b", "x * self.b + self.a"),
    "clones": (CLONES, "self.b(self.a(x))", "self.a(self.b(x))"),
}


@pytest.mark.parametrize("name", TWINS)
def test_weights_that_start_equal_are_told_apart(name):
    init, right, swapped = TWINS[name]
    assert not measure(init, right, model=(init, right)).fields.get("flags")
    with pytest.raises(NotMeasured, match=r"right on the given inputs.*the weight"):
        measure(init, swapped, model=(init, right))


def test_so_are_those_that_a_solution_repacks():
    packed = f"{TABLES}\nself.packed = torch.stack([self.a, self.b])"
    model = TWINS["tables"][:2]
    assert not measure(packed, "x * self.packed[0] + self.packed[1]", model=model).fields.get(
        "flags"
    )
    with pytest.raises(NotMeasured, match=r"right on the given inputs.*the weight"):
        measure(packed, "x * self.packed[1] + self.packed[0]", model=model)
