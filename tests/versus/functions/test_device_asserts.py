"""No probe reaches a GPU's assert, and a check there concludes as it does on a CPU."""

import pytest
import torch
import torch.nn.functional as F

from lanekit.devices import dynamo
from support.checking import refusal, spare_repeats
from support.device_asserts import asserting_gpu, gpu_in_use
from support.verdicts import verdict
from versus import Contender, check

pytestmark = pytest.mark.filterwarnings("ignore:finite-only")
bce = F.binary_cross_entropy


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    spare_repeats(monkeypatch)
    torch.manual_seed(0)


def probabilities():
    return 0.1 + 0.8 * torch.rand(8, 16), torch.rand(8, 16)


def formula(p, target):
    return -(target * p.log().clamp(min=-100) + (1 - target) * (1 - p).log().clamp(min=-100)).mean()


def looked_up(table, x):
    return table[(x * 15).long()]


def test_the_stand_in_dies_of_an_unchecked_probe():
    with asserting_gpu(is_noticed=False) as gpu, pytest.raises(RuntimeError, match="device-side"):
        check(bce, bce, probabilities(), seed=0)
    assert gpu.is_dead


@pytest.mark.parametrize(
    ("kernel", "reference", "make", "keywords"),
    [
        (bce, bce, probabilities, {}),
        (bce, bce, probabilities, {"backward": True}),
        (bce, torch.inference_mode()(bce), probabilities, {}),
        (looked_up, looked_up, lambda: (torch.randn(16), torch.rand(64)), {}),
        (bce, formula, probabilities, {}),  # wrong for targets over 1, which the reference takes
        (bce, formula, probabilities, {"fixed": [1]}),  # and it refuses NaN
        (Contender(torch.clone, prepare=bce), formula, probabilities, {"fixed": [1]}),
    ],
)
def test_the_verdict_is_the_cpus_and_the_gpu_lives(kernel, reference, make, keywords):
    args = make()
    on_the_cpu = verdict(kernel, reference, args, **keywords)
    with asserting_gpu() as gpu:
        on_the_gpu = verdict(kernel, reference, args, **keywords)
    assert not gpu.is_dead
    if on_the_cpu[0]:
        assert on_the_gpu == on_the_cpu
    else:
        assert on_the_gpu[1].split(" raised ")[0] == on_the_cpu[1].split(" raised ")[0]


def test_a_kernel_never_gets_what_only_float64_can_take():
    """Its own asserts may be in compiled code, where nothing can stop them."""
    seen = []

    def reference(x):
        squares = x * x  # these overflow, or vanish, in float16
        return bce(squares / squares.sum(-1, keepdim=True), torch.ones_like(x), reduction="none")

    def kernel(x):
        seen.append(bool((x * x / (x * x).sum(-1, keepdim=True)).isnan().any()))
        return reference(x.float()).half()

    args = (torch.randn(8, 16).half(),)
    verdict(kernel, reference, args)
    assert any(seen)
    seen.clear()
    with asserting_gpu():
        assert verdict(kernel, reference, args)[0]
    assert not any(seen)


def test_canonical_may_get_a_wrong_kernels_indices():
    x = torch.randn(64)
    with asserting_gpu() as gpu:
        said = refusal(lambda y: y.argsort() + 1, torch.argsort, (x,), canonical=lambda at: x[at])
    assert "`canonical`" in said and "indices in range" in said and not gpu.is_dead


def test_a_compiled_reference_is_checked_and_a_compiled_kernel_stays_compiled():
    runs = []

    def backend(graph, _):
        return lambda *args: (runs.append(1), graph(*args))[1]

    def loss(p, target):
        return bce(p, target)

    compiled, args = torch.compile(loss, backend=backend), probabilities()
    on_the_cpu, compiled_runs = verdict(compiled, compiled, args), len(runs)
    before = dynamo.compilations()
    with gpu_in_use():
        assert verdict(compiled, compiled, args) == on_the_cpu
    assert len(runs) > 2 * compiled_runs - 1 and dynamo.compilations() == before
    with asserting_gpu() as gpu:
        assert verdict(bce, compiled, args)[0] and not gpu.is_dead
