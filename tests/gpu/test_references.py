"""References on a real GPU. These need torch, NumPy and pytest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import versus

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA or ROCm GPU"),
    pytest.mark.filterwarnings("ignore:finite-only"),
]
TESTS = Path(__file__).resolve().parents[1]


def randn(*shape, dtype=None):
    return torch.randn(shape, device="cuda", dtype=dtype)


def refused_by(call, values, device):
    refused = []
    for value in values:
        try:
            call(value, device)
        except (IndexError, RuntimeError):
            refused.append(value)
        torch.cuda.synchronize()  # which raises after an assert
    return refused


def operators_refuse_what_they_do_on_the_cpu():
    from lanekit.devices.torch.asserts import Checking
    from support.asserting_calls import CALLS

    for name, (call, values) in CALLS.items():
        print(name, file=sys.stderr)
        expected = refused_by(call, values, "cpu")
        with Checking():
            assert refused_by(call, values, "cuda") == expected


def probes_outside_the_domain_are_dropped():
    def looked_up(table, x):
        return table[(x * 15).long()]

    def formula(p, target):
        return -(target * p.log() + (1 - target) * (1 - p).log()).mean()

    bce, args = F.binary_cross_entropy, 0.1 + 0.8 * torch.rand(2, 64, 256, device="cuda")
    for backward in (False, True):
        assert versus.check(bce, bce, tuple(args), backward=backward, seed=0).dropped
    assert versus.check(looked_up, looked_up, (randn(16), args[0]), seed=0).probes
    with pytest.raises(versus.WrongResult, match="probabilities from 0 to 1"):
        versus.check(bce, formula, tuple(args), seed=0)
    assert randn(4).isfinite().all()


def grouped_mm_is_a_reference():
    def product(x, w, ends):
        return torch._grouped_mm(x, w.mT, offs=ends)

    x, w = randn(128, 64, dtype=torch.bfloat16), randn(3, 32, 64, dtype=torch.bfloat16)
    ends = torch.tensor([32, 80, 128], dtype=torch.int32, device="cuda")
    assert versus.check(product, product, (x, w, ends), seed=0).probes


def in_a_child(function):
    """A failure may leave the GPU unusable for the rest of the process."""
    paths = [os.environ.get("PYTHONPATH"), *map(str, (TESTS, TESTS.parent, TESTS.parent / "lanes"))]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, __file__, function.__name__]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]


def only_from_hopper():
    if torch.version.hip or torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs Hopper or later")


def test_no_operator_asserts():
    in_a_child(operators_refuse_what_they_do_on_the_cpu)


def test_no_probe_asserts():
    in_a_child(probes_outside_the_domain_are_dropped)


@pytest.mark.skipif(not hasattr(torch, "_grouped_mm"), reason="needs torch 2.8")
def test_grouped_mm():
    only_from_hopper()
    in_a_child(grouped_mm_is_a_reference)


def test_a_reference_that_runs_out_of_memory_ends_the_check():
    def greedy(x):
        if x.abs().max() > 100:
            torch.empty(1 << 38, device="cuda")  # more than a GPU has, but not beyond any machine
        return x * 2

    with pytest.raises(MemoryError, match="the reference ran out of memory"):
        versus.check(lambda x: x + x, greedy, (randn(64, 256),), seed=0)


def test_scaled_mm():
    only_from_hopper()

    def product(x, w, x_scales, w_scales):
        return torch._scaled_mm(x, w.T, x_scales, w_scales.T, out_dtype=torch.bfloat16)

    codes = (randn(rows, 128).to(torch.float8_e4m3fn) for rows in (32, 64))
    scales = (0.5 + torch.rand(rows, 1, device="cuda") for rows in (32, 64))
    assert versus.check(product, product, (*codes, *scales), math="fp22", seed=0).probes


@pytest.mark.parametrize("backward", [False, True])
def test_flex_attention(backward):
    flex = pytest.importorskip("torch.nn.attention.flex_attention")

    def reference(q, k, v):
        return flex.flex_attention(q, k, v, lambda score, b, h, i, j: score + (i - j) / 64)

    def plain(q, k, v):
        at = torch.arange(32, device="cuda")
        return (q @ k.mT / 4 + (at[:, None] - at) / 64).softmax(-1) @ v

    args = tuple(randn(3, 1, 2, 32, 16))
    assert versus.check(plain, reference, args, backward=backward, seed=0).probes


def test_an_rnn_with_dropout_has_a_backward_pass():
    rnn = torch.nn.GRU(16, 16, num_layers=2, dropout=0.5).cuda()
    assert versus.check(rnn, rnn, (randn(8, 4, 16),), backward=True, math="tf32", seed=0).probes


if __name__ == "__main__":
    globals()[sys.argv[1]]()
