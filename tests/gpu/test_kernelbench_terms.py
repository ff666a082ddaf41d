"""On a real GPU: TF32 as torch leaves it, KernelBench's terms, and memory that is only cached."""

import importlib.util
import sys

import pytest

import versus
from support.problems import write_problem, write_solution
from support.programs import run

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA or ROCm GPU"),
]
CONVOLUTION = {"init": "self.conv = nn.Conv2d(features, features, 3)", "forward": "self.conv(x)"}
IMAGES = "features = 64\nshape = (8, features, 32, 32)"


def only_with_tf32():
    if torch.version.hip or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs TF32 hardware")


@pytest.mark.parametrize("backward", [False, True])
def test_with_default_settings_a_convolution_passes_against_itself(backward):
    only_with_tf32()
    conv = torch.nn.functional.conv2d
    args = torch.randn(8, 64, 32, 32, device="cuda"), torch.randn(64, 64, 3, 3, device="cuda")
    assert versus.check(lambda x, w: conv(x, w), conv, args, backward=backward).math == "tf32"
    assert torch.backends.cudnn.allow_tf32
    with pytest.raises(versus.WrongResult, match="held to math f32"):
        versus.check(lambda x, w: conv(x, w), conv, args, math="f32")


def test_with_default_settings_a_matmul_may_not_use_tf32():
    only_with_tf32()

    def in_tf32(a, b):
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            return a @ b
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    with pytest.raises(versus.WrongResult, match="held to math f32"):
        versus.check(in_tf32, torch.mm, tuple(torch.randn(2, 512, 512, device="cuda")))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_with_default_settings_a_long_16_bit_matmul_passes_against_itself(dtype):
    """cuBLAS may then split the sum, and add the parts in 16 bits."""
    a, b = torch.randn(2, 16, 1 << 16, device="cuda").to(getattr(torch, dtype)) / 16
    assert versus.check(lambda a, b: a @ b.T, lambda a, b: torch.mm(a, b.T), (a, b)).probes


def test_with_default_settings_a_jax_matmul_passes_against_itself():
    only_with_tf32()
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs JAX")
    script = """if True:
        import jax, versus
        if jax.default_backend() == "gpu":
            args = tuple(jax.random.normal(jax.random.key(0), (2, 256, 256)))
            print(versus.check(jax.jit(jax.numpy.matmul), jax.numpy.matmul, args).math)
    """
    ran = run(sys.executable, "-c", script, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    if (ran.status, ran.out) == (0, ""):
        pytest.skip("needs JAX's CUDA plugin")
    assert ran.out == "tf32\n", ran.err


def test_a_batch_on_kernelbenchs_terms_has_fast_p():
    from collate.render.view import View

    write_problem("level1/1_conv.py", **CONVOLUTION, sizes=IMAGES)
    write_problem("level1/2_relu.py", "pass", "x" + ".relu()" * 48, sizes=IMAGES)
    write_solution("mine/2_relu.py", "pass", "x.relu()")
    results = versus.run(
        ["torch", "mine"], "level1", kernelbench=True, rounds=1, budget=0.05, out="r"
    )
    view = View(results, None, None, 0.01)
    assert [line.cells[0].timer for line in view.reports()[0].lines] == ["device", "device"]
    score = view.batch.scores[1].fast_p
    assert score and (len(score.bounds), score.above(1.5)) == (2, 1), view.summary


def test_cached_memory_is_given_back_once_it_is_large():
    from lanekit.devices.torch.callers import CallersTorchDevice

    device = CallersTorchDevice([torch.device("cuda", torch.cuda.current_device())])
    torch.cuda.empty_cache()
    size = device.free_bytes() // 8
    torch.empty(size, dtype=torch.uint8, device="cuda")
    cached = torch.cuda.memory_reserved()
    assert device.release_spare_memory() and torch.cuda.memory_reserved() <= cached - size
