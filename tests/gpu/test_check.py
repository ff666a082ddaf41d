"""`versus.check` on a real GPU."""

import pytest

import versus
from lanekit.model.resident import FALLBACK_BYTES
from support.real_gpu import ON_A_GPU, torch
from support.verdicts import verdict

pytestmark = ON_A_GPU


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_check_tells_a_right_function_from_a_wrong_one(dtype, backward):
    def reference(x, eps=1e-5):
        return x * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt().to(x.dtype)

    def fused(x):
        return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-5)

    args = (torch.randn(64, 4096, device="cuda", dtype=getattr(torch, dtype)),)
    assert versus.check(fused, reference, args, backward=backward).probes
    with pytest.raises(versus.WrongResult):
        versus.check(lambda x: reference(x, 1e-3), reference, args, backward=backward)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("add and rmsnorm", "bfloat16"),
        ("causal attention", "float16"),
        ("cross-entropy", "float32"),
        ("router", "float32"),
        ("int8 quantisation", "bfloat16"),
        ("rmsnorm backward", "float32"),
    ],
)
def test_judging_on_the_gpu_agrees_with_judging_on_the_host(name, dtype, monkeypatch):
    from lanekit.devices.torch.arrays import TorchArrays
    from support.mutants import on_floats
    from support.operations import OPERATIONS, arguments

    operation = OPERATIONS[name]
    args = [x.cuda() for x in arguments(operation, getattr(torch, dtype), 0)]

    def scaled(*args):
        return on_floats(operation.other(*args), lambda y: y * 1.1)

    def verdicts():
        with torch.device("cuda"):
            kernels = operation.other, scaled
            return [verdict(k, operation.steps, args, **operation.keywords) for k in kernels]

    FALLBACK_BYTES.clear()
    monkeypatch.setattr("versus.functions.check._REPEATS_S", 0)
    monkeypatch.setattr(TorchArrays, "least_resident", 2)
    right, wrong = on_the_gpu = verdicts()
    assert right[0] and not wrong[0] and not FALLBACK_BYTES
    monkeypatch.setattr(TorchArrays, "free_bytes", lambda *_: 0)
    assert verdicts() == on_the_gpu
