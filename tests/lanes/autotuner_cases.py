"""test_autotuners.py runs these in a process that has TRITON_INTERPRET=1 from its start."""

import pytest
import torch
import triton

import versus
from support.autotuned import BLOCKS, copy, doubler

THIRD = "with config 3 of scaled (BLOCK=16, num_warps=4, num_stages=3), "
X = torch.linspace(-0.9, 0.9, 20)


def twice(*args):
    return 2 * args[0]


def failure(kernel, reference=twice, **options):
    with pytest.raises(versus.WrongResult) as wrong:
        versus.check(kernel, reference, (X,), **options)
    return str(wrong.value)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("value", "wrong"),
        ("probe", "wrong"),
        ("read", "past the end of 'args[0]'"),
        ("raise", "the kernel raised"),
    ],
)
def test_the_wrong_config_is_named(fault, words):
    message = failure(doubler(16, fault))
    assert message.startswith(THIRD) and words in message


def test_a_filled_cache_hides_nothing_and_is_kept():
    kernel, run = doubler(4), triton.runtime.Autotuner.run
    kernel.tuner.cache[20, "torch.float32", "torch.float32"] = kernel.tuner.configs[1]
    cache = dict(kernel.tuner.cache)
    assert torch.equal(kernel(X), 2 * X)
    assert failure(kernel).startswith("with config 1 of scaled (BLOCK=4,")
    assert (kernel.tuner.cache, triton.runtime.Autotuner.run) == (cache, run)


@pytest.mark.parametrize(
    "options",
    [
        {"prune_configs_by": {"early_config_prune": lambda configs, *_, **__: configs[:2]}},
        {"prune_configs_by": {"perf_model": lambda **meta: meta["BLOCK"], "top_k": 2}},
        {"fault": "static"},
        {"wrong": 4, "fault": "static"},
        {"wrong": 0, "reset_to_zero": ["out"]},
        {"wrong": 0, "restore_value": ["out"]},
    ],
)
def test_what_is_right_on_a_gpu_passes(options):
    kernel = doubler(**{"wrong": 16, **options})
    assert versus.check(kernel, twice, (X,)).probes and not kernel.tuner.cache


def test_each_configs_own_hook_runs():
    def kernel(last_hook):
        hooks = [lambda args: args["out"].zero_()] * 2 + [last_hook]
        configs = [triton.Config({"BLOCK": 8}, pre_hook=hook) for hook in hooks]
        return doubler(configs=configs, make=torch.ones_like)

    assert versus.check(kernel(lambda args: args["out"].zero_()), twice, (X,)).probes
    assert failure(kernel(None)).startswith("with config 3 ")


def test_reset_to_zero_serves_only_tuning():
    assert "wrong" in failure(doubler(make=torch.ones_like, reset_to_zero=["out"]))


def test_a_heuristic_may_depend_on_warps():
    configs = [triton.Config({}, num_warps=block) for block in BLOCKS]
    heuristic = triton.heuristics({"BLOCK": lambda args: args["num_warps"]})
    message = failure(doubler(16, configs=configs, wrap=heuristic))
    assert message.startswith("with config 3 of scaled (num_warps=16,")


def test_configs_that_differ_only_in_warps_cost_nothing():
    configs = [triton.Config({"BLOCK": b}, num_warps=w) for b in BLOCKS for w in (2, 4, 8)]
    kernels = doubler(), doubler(configs=configs)
    assert len({versus.check(kernel, twice, (X,), seed=0).probes for kernel in kernels}) == 1


def test_every_kernel_of_a_call_is_varied():
    assert failure(lambda x: copy(doubler(16)(x))).startswith(THIRD)
    assert failure(lambda x: copy(doubler()(x), 2)).startswith("with config 2 of copied (STEP=2,")


def test_a_backward_kernel_is_varied():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: doubler()(x))
        backward = staticmethod(lambda ctx, upstream: copy(2 * upstream, 2))

    assert failure(Twice.apply, backward=True).startswith("with config 2 of copied ")


def test_a_reference_keeps_its_first_config():
    kernel = doubler(16)
    assert failure(lambda x: kernel(x), reference=kernel).startswith(THIRD)


def test_compare_fails_it():
    result = versus.compare({"torch": twice, "mine": doubler(16)}, (X,), time_limit=0.01)
    assert result["mine"].status == "failed" and result["mine"].note.startswith(THIRD)
