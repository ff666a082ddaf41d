"""With default settings a GPU's convolutions round to TF32. The unit that does so here is made up."""

import os

import pytest
import torch
import torch.nn.functional as F

import versus
from lanekit import Lane
from lanekit.devices.torch.settings import process_settings
from lanekit.model.errors import NotMeasured
from lanekit.model.problems import Problem
from lanekit.model.worker_messages import Assign, Check, Resolve
from support.in_process import local_worker
from support.problems import write_problem, write_solution
from support.tf32 import in_tf32, tf32_unit


@pytest.fixture(autouse=True)
def _on_tf32_hardware(monkeypatch):
    monkeypatch.setattr("versus.functions.check._REPEATS_S", 0)
    with tf32_unit():
        yield


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


X, W, A = randn(2, 4, 12), randn(6, 4, 3), randn(16, 16)


def conv(x, w):
    return F.conv1d(x, w)


def rounding(function):
    return lambda *args: function(*(in_tf32(x.detach()) for x in args))


@pytest.mark.parametrize("backward", [False, True])
def test_a_convolution_passes_against_itself_and_the_result_says_how(backward):
    checked = versus.check(lambda x, w: conv(x, w), conv, (X, W), backward=backward, seed=0)
    assert checked.math == "tf32" and "own products round to tf32" in checked.notes[0]


@torch.library.custom_op("implied_tier::conv", mutates_args=())
def custom_conv(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return conv(x, w)


@pytest.mark.parametrize("operator", [torch.inference_mode()(conv), custom_conv])
def test_a_product_is_seen_inside_another_operator(operator):
    def reference(x, w):
        return operator(x, w)

    assert versus.check(rounding(conv), reference, (X, W), seed=0).math == "tf32"


def test_given_values_that_tf32_holds_exactly_hide_nothing():
    args = torch.ones_like(X), W.sign()
    assert versus.check(lambda x, w: conv(x, w), conv, args, seed=0).math == "tf32"


def test_the_unit_has_torchs_defaults_though_a_lane_has_run_in_this_process():
    lane = Lane("test", "torch")
    lane.problems()
    local_worker(lane, ["--device", "cpu", "--threads", "1"])
    assert not torch.backends.cudnn.allow_tf32
    with tf32_unit():
        assert versus.check(rounding(conv), conv, (X, W), seed=0).math == "tf32"
    assert not torch.backends.cudnn.allow_tf32


def test_a_coarser_kernel_still_fails():
    with pytest.raises(versus.WrongResult, match="held to math tf32"):
        versus.check(lambda x, w: conv(x.bfloat16().float(), w.bfloat16().float()), conv, (X, W))


@pytest.mark.parametrize(
    ("reference", "args", "keywords"),
    [
        (torch.mm, (A, A.T.clone()), {}),  # whose switch is off by default
        (lambda x, w: F.conv1d(x, w, groups=4), (X, randn(4, 1, 3)), {}),
        (lambda x, w: conv(x.double(), w.double()).float(), (X, W), {}),
        (conv, (X, W), {"math": "f32"}),
    ],
)
def test_tf32_fails_where_the_reference_has_none_or_it_is_forbidden(reference, args, keywords):
    with pytest.raises(versus.WrongResult, match="held to math f32"):
        versus.check(rounding(reference), reference, args, seed=0, **keywords)


def test_tf32_fails_once_the_caller_or_the_reference_has_switched_it_off():
    def exact(x, w):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return conv(x, w)

    with pytest.raises(versus.WrongResult, match="held to math f32"):
        versus.check(conv, exact, (X, W), seed=0)
    torch.backends.cudnn.allow_tf32 = False
    with pytest.raises(versus.WrongResult, match="held to math f32"):
        versus.check(rounding(conv), conv, (X, W), seed=0)


def test_a_kernel_cannot_loosen_its_own_tier():
    def kernel(a, b):
        torch.backends.cuda.matmul.allow_tf32 = True
        return a @ b

    with pytest.raises(versus.WrongResult, match="held to math f32"):
        versus.check(kernel, torch.mm, (A, A.T.clone()), seed=0)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (torch.backends.cuda.matmul, "allow_tf32", True),
        (torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
def test_either_kind_of_switch_is_followed_and_left_as_it_was(owner, name, value):
    setattr(owner, name, value)
    before, seen = process_settings(), set()

    def kernel(a, b):
        seen.update(n for n, x in process_settings().items() if x != before[n] and "stack" not in n)
        return a @ b

    assert versus.check(kernel, torch.mm, (A, A.T.clone()), seed=0).math == "tf32"
    assert not seen and process_settings() == before


def test_compare_times_under_the_callers_settings_and_names_the_tier():
    seen = set()

    def other(x, w):
        seen.add(torch.backends.cudnn.allow_tf32)
        return conv(x, w)

    result = versus.compare(conv, other, (X, W), time_limit=0.01, seed=0)
    assert [entry.math for entry in result.values()] == ["tf32", "tf32"] and seen == {True}
    assert "Held to tf32 math" in repr(result)


def fields_of_a_solution(init, top=""):
    lane = Lane("test", "torch")
    lane.problems()
    worker = local_worker(lane, ["--device", "cpu", "--math", "torch", "--threads", "1"])
    problem = write_problem("p.py", init, "self.layer(x)")
    solution = write_solution("s.py", init, "self.layer(x)", top=top)
    assigned = Assign([Problem("p", os.path.abspath(problem))], {"p": os.path.abspath(solution)})
    worker.perform(assigned)
    (spec,) = worker.perform(Resolve(["p"])).specs
    return worker.perform(Check(spec, 0, 0)).fields


def test_a_problem_has_tf32_where_torch_leaves_it_on_and_a_solution_cannot_add_more():
    fields = fields_of_a_solution("self.layer = nn.Conv1d(8, 4, 3)")
    assert (fields["math"], fields["math_implied"]) == ("tf32", True)
    with pytest.raises(NotMeasured, match="held to math f32"):
        fields_of_a_solution(
            "self.layer = nn.Linear(features, 4)", "torch.backends.cuda.matmul.allow_tf32 = True"
        )
