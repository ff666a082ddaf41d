"""Every wrong kernel fails and every right one passes."""

import pytest

from lanekit.model.errors import WrongResult
from support.in_process import verify
from support.right_kernels import PLAIN, RIGHT
from support.shapes import in_dtype
from support.sizes import BATTERY, ODD
from support.wrong_kernels import FOR_ONE_KIND, WRONG, narrowed

EDGES = {
    1: ["1", "2", "65537"],
    2: ["1x1", "1x2", "2x1", "3x2", "1x3000", "300x3"],
    3: ["1", "1x2x1", "2x3x1", "64x1x64", "64x4x64", "1x5000x1"],
}
LARGE = {name.split("_")[0]: name for name in BATTERY}
LARGE |= {"gelu": "gelu_f32_1m", "gelutanh": "gelutanh_f32_16m"}
# A bound grows with the length of a sum, not with the number of sums. These keep the lengths,
# but for attention's, whose cost is their square.
LONG = LARGE | {
    "matmul": "matmul_f32_128x4096x512",
    "attention": "attention_f32_2048x64",
    "dense": "dense_f32_128x1024x1024",
    **{kind: f"{kind}_f32_1m" for kind in ("ewchain", "gelutanh")},
    **{kind: f"{kind}_f32_256x4096" for kind in ("softmax", "layernorm", "rmsnorm", "stencil5")},
}


def table(kernels):
    return [(kind, name) for kind in kernels for name in kernels[kind]]


def with_seeds(count):
    """The first is tried in `make test`, and the others in `make test-full`."""
    seeds = [range(1), pytest.param(range(1, count), marks=pytest.mark.full)]
    return pytest.mark.parametrize("seeds", seeds, ids=str)


@with_seeds(3)
@pytest.mark.parametrize(("kind", "name"), table(WRONG))
def test_wrong_kernel_fails(kind, name, seeds):
    for seed in seeds:
        with pytest.raises(WrongResult):
            verify(f"{kind}_f32_{ODD[kind]}", WRONG[kind][name](), seed, calls=50)


@with_seeds(100)
@pytest.mark.parametrize(("kind", "name"), table(RIGHT))
def test_right_kernel_passes_on_100_seeds(kind, name, seeds):
    for seed in seeds:
        assert verify(f"{kind}_f32_{ODD[kind]}", RIGHT[kind][name], seed)["nan_count"] == 0


@pytest.mark.parametrize(("kind", "name"), table(RIGHT))
def test_right_kernel_passes_at_edge_sizes(kind, name):
    for seed, size in enumerate(EDGES[ODD[kind].count("x") + 1]):
        assert verify(f"{kind}_f32_{size}", RIGHT[kind][name], seed)["nan_count"] == 0


@with_seeds(10)
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize("kind", PLAIN)
def test_narrow_dtypes_tell_right_from_wrong(kind, dtype, seeds):
    name, plain = f"{kind}_{dtype}_{ODD[kind]}", PLAIN[kind]
    for seed in seeds:
        assert verify(name, in_dtype(plain, dtype), seed)["math"] == dtype
    for wrong in (lambda *x: plain(*x) * 0, lambda *x: plain(*x) * 1.1, *_mistakes(kind)):
        with pytest.raises(WrongResult):
            verify(name, in_dtype(wrong, dtype))


def _mistakes(kind):
    """Those that move the result by more than a narrow dtype's own rounding."""
    subtle = ("narrowed", "one skipped", "sample variance", "8-bit", "by ", "naive tanh")
    return [f for name, f in FOR_ONE_KIND[kind].items() if not any(s in name for s in subtle)]


@with_seeds(10)
@pytest.mark.parametrize(("tier", "bits"), [("tf32", 10), ("bf16", 7)])
@pytest.mark.parametrize("kind", PLAIN)
def test_narrow_math_passes_only_when_declared(kind, tier, bits, seeds):
    name, kernel = f"{kind}_f32_{ODD[kind]}", narrowed(PLAIN[kind], bits)
    for seed in seeds:
        assert verify(name, kernel, seed, math=tier)["math"] == tier
    with pytest.raises(WrongResult, match="declares math f32 and would pass as") as failure:
        verify(name, kernel)
    if tier == "tf32" or kind in ("matmul", "dense"):
        assert f"would pass as {tier}." in str(failure.value)


@pytest.mark.full
@pytest.mark.parametrize(("kind", "name"), table(RIGHT))
def test_right_kernel_passes_at_battery_size(kind, name):
    kernel = RIGHT[kind][name]
    assert verify((LARGE if kernel is PLAIN[kind] else LONG)[kind], kernel)["nan_count"] == 0


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *table(FOR_ONE_KIND),
        *((k, n) for k in PLAIN for n in ("zeros", "scaled", "one bad cell", "tf32 inputs")),
    ],
)
def test_wrong_kernel_fails_at_battery_size(kind, name):
    sizes = LARGE if name in ("one bad cell", "last key skipped") else LONG
    with pytest.raises(WrongResult):
        verify(sizes[kind], WRONG[kind][name]())
