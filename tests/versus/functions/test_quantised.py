"""Quantised operands and results: each format, and how tight their bounds are."""

import numpy as np
import pytest
import torch

from lanekit.model.dtypes import DTYPES
from support.checking import passes, refusal
from support.programs import need_module
from support.quantised import parts, results
from support.quantised.table import SCHEMES
from versus import Contender, check, compare

pytestmark = [pytest.mark.usefixtures("seeded"), pytest.mark.filterwarnings("ignore")]
F32, BF16, FP8 = torch.float32, torch.bfloat16, parts.FP8
FP8_FORMATS = ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
FORMATS = [*FP8_FORMATS, "e2m1", "i4", "u4", "i8"]


def library_named(name, dtype):
    """Its array functions, a cast, and a way to make its arrays."""
    full_name = DTYPES[dtype].full_name
    if name == "torch":
        return torch, lambda x, to=full_name: x.to(getattr(torch, to)), torch.from_numpy
    need_module("jax")
    import jax.numpy as jnp  # which imports ml_dtypes

    functions = np if name == "numpy" else jnp
    return functions, lambda x, to=full_name: x.astype(to), functions.asarray


each_format = pytest.mark.parametrize(
    ("library", "dtype"),
    [
        *(("torch", dtype) for dtype in FP8_FORMATS),
        *(("numpy", dtype) for dtype in FORMATS),
        *(pytest.param("jax", dtype, marks=pytest.mark.full) for dtype in FORMATS),
    ],
)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@each_format
def test_an_operand_is_probed_and_keeps_the_tier(library, dtype):
    _, cast, array = library_named(library, dtype)
    low = 0 if dtype == "u4" else -6
    args = [cast(array((3 * normal(rows, 96)).clip(low, 6))) for rows in (8, 24)]

    def reference(a, b):
        return cast(a, "float32") @ cast(b, "float32").T

    assert check(lambda a, b: reference(b, a).T, reference, args, seed=0).math == "f32"
    answer = reference(*args)
    assert "on the probe" in refusal(lambda a, b: answer + 0, reference, args)
    assert refusal(lambda a, b: reference(a, b) * 1.0001, reference, args)


@each_format
def test_a_result_is_judged_in_its_steps(library, dtype):
    functions, cast, array = library_named(library, dtype)
    top = DTYPES[dtype].largest or 127

    def quantise(x, gain=None):
        scale = functions.amax(abs(x), 1)[:, None].clip(1e-6) / top
        steps = x / scale if gain is None else x * (gain / scale)
        steps = steps.round() if dtype[0] in "iu" else steps
        return cast(steps.clip(0 if dtype == "u4" else -top, top)), scale

    args = (array(normal(8, 96)),)
    assert passes(lambda x: quantise(x, 1), quantise, args)
    assert "in out[0]" in refusal(lambda x: quantise(x, 0.99), quantise, args)


def test_numpy_takes_bfloat16():
    _, cast, _ = library_named("numpy", "bf16")
    args = (cast(normal(8, 64)),)
    assert check(lambda x: x + x, lambda x: cast(x.astype("f4") * 2), args).math == "bf16"
    assert refusal(lambda x: cast(x * 2.1), lambda x: x + x, args)


def test_a_numpy_reference_serves_torchs_fp8_in_float64():
    seen = set()

    def reference(a, b):
        product = np.matmul(a.astype(np.float32), b.astype(np.float32).T)
        seen.add(product.dtype.name)
        return product

    args = tuple(torch.randn(2, 8, 64).to(FP8))
    assert passes(lambda a, b: a.float() @ b.float().T, reference, args)
    assert "float64" in seen


def test_torchs_pairs_of_e2m1():
    def quantise(x, **keywords):
        codes, scales = results.mx(x, "fp4", **keywords)
        return codes.view(torch.float4_e2m1fn_x2), scales

    def dequantise(codes, scales, fault=None):
        values = parts.from_e2m1(parts.unpacked(codes.view(torch.uint8), fault))
        return values * parts.spread(scales.float(), 32, 128)

    args = (torch.randn(8, 128),)
    assert passes(lambda x: quantise(x, rounding="up"), quantise, args)
    assert refusal(lambda x: quantise(x, fault="truncates"), quantise, args)
    assert passes(lambda *codes: dequantise(*codes), dequantise, quantise(*args))
    assert refusal(
        lambda *codes: dequantise(*codes, "swapped nibbles"), dequantise, quantise(*args)
    )


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("W8A8 fp8 by rows, bf16", "torch._scaled_mm"),
        ("W8A16, bf16", "torch._weight_int8pack_mm"),
        ("W4A16, bf16", "torch._weight_int4pack_mm_for_cpu"),
    ],
)
def test_torchs_own_kernel_can_be_the_reference(title, name):
    scheme = SCHEMES[title]
    args = scheme.make(4, 64, 32)
    assert passes(scheme.reference, scheme.right[name], args)
    assert refusal(scheme.wrong["neighbour's scale"], scheme.right[name], args)


def test_a_bf16_result_does_not_lower_the_tier_of_exact_products():
    scheme = SCHEMES["W8A8 fp8 by rows, bf16"]
    args = scheme.make(16, 512, 64)

    def in_bf16(x, x_scales, w, w_scales):
        return (x.float() * x_scales).to(BF16) @ (w.float() * w_scales).to(BF16).T

    assert "or coarser on purpose" in refusal(in_bf16, scheme.reference, args)
    assert passes(in_bf16, scheme.reference, args, math="bf16")


def test_a_narrow_accumulator_is_a_tier():
    scheme = SCHEMES["W8A8 fp8 by rows, f32"]
    promoted, fast = scheme.right["Hopper, promoted"], scheme.right["Hopper, fast"]
    others = scheme.reference, scheme.make(4, 4096, 16)
    assert "(math fp22)" in refusal(promoted, *others)
    assert refusal(fast, *others, math="fp22")
    assert check(fast, *others, math="fp22-fast", seed=0).math == "fp22-fast"
    for fault in ("subnormal codes flushed", "largest code misread", "read as fnuz"):
        assert refusal(scheme.wrong[fault], *others, math="fp22-fast")


def test_a_lone_sum_of_codes_may_cancel():
    def in_order(a, b):
        return torch.tensor(np.cumsum((a.float() * b.float()).numpy()[::-1])[-1])

    args = tuple(torch.randn(2, 777).to(FP8))
    for seed in range(3):
        assert passes(in_order, lambda a, b: a.float() @ b.float(), args, seed=seed)


@pytest.mark.parametrize(
    ("low", "high", "ends"),
    [(-7, 7, (-8, 7)), (-10, 10, (-128, 127)), (-127, 127, (-128, 127)), (-1, 1, (-1, 1))],
)
def test_integer_codes_reach_the_ends_of_the_bits_that_they_use(low, high, ends):
    seen = set()

    def kernel(codes):
        seen.update(codes.flatten().tolist())
        return codes.float().sum(1)

    codes = torch.randint(low, high + 1, (16, 256), dtype=torch.int8)
    assert "codes" in check(kernel, lambda w: w.float().sum(1), (codes,)).varied["w"]
    assert (min(seen), max(seen)) == ends


def test_a_reference_can_rule_out_the_lowest_code():
    def reference(codes):
        assert codes.min() > -128
        return codes.float().abs()

    args = (torch.randint(-127, 128, (16, 256), dtype=torch.int8),)
    assert refusal(lambda codes: codes.abs().float(), lambda codes: codes.float().abs(), args)
    assert passes(lambda codes: codes.abs().float(), reference, args)


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("before", [lambda x: x, torch.sinh], ids=["alone", "fused"])
def test_one_code_that_is_off_by_one_step_is_wrong(dtype, before):
    def reference(x):
        return results.quantised(before(x.float()), "int8")

    def kernel(x):
        codes, scales = reference(x)
        codes.view(-1)[x.abs().argmin()] += 1
        return codes, scales

    assert "1 of 8192 elements" in refusal(kernel, reference, (torch.randn(16, 512).to(dtype),))


def test_either_neighbour_is_right_at_a_tie():
    def away_from_zero(x):
        return (x.sign() * (x.abs() + 0.5).floor()).clamp(-127, 127).to(torch.int8)

    assert passes(away_from_zero, parts.to_int8, (torch.randint(-99, 99, (8, 64)) / 2,))


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_a_fake_quantiser_must_round(dtype):
    def faked(quantise, **keywords):
        return lambda x: torch.mul(*quantise(x, "int8", **keywords)).to(dtype)

    others = faked(results.quantised), (torch.randn(16, 512).to(dtype),)
    assert passes(faked(results.by_inverse, dtype=dtype), *others)
    assert refusal(faked(results.quantised, fault="truncates"), *others)


@pytest.mark.parametrize("dtype", [BF16, FP8])
def test_a_product_that_is_quantised_again(dtype):
    def reference(a, b, fault=None):
        return results.quantised(a.float() @ b.float().T, "fp8", fault=fault)

    def kernel(a, b):
        return results.by_inverse(
            (b.float() @ a.float().T).T.to(dtype if dtype == BF16 else F32), "fp8"
        )

    args = torch.randn(16, 256).to(dtype), torch.randn(64, 256).to(dtype)
    assert passes(kernel, reference, args)
    assert refusal(lambda a, b: reference(a, b, "truncates"), reference, args)


def test_a_lone_token_is_tried_with_zeros():
    scheme = SCHEMES["int8 inside, f32"]
    fault = refusal(scheme.wrong["zero scale"], scheme.reference, scheme.make(1, 4096, 70))
    assert "only zeros in args[0]" in fault


class Quantised(torch.nn.Module):
    def __init__(self, weights, read=lambda w: w.float()):
        super().__init__()
        self.read = read
        self.register_buffer("codes", weights[0].clone())
        self.register_buffer("scales", weights[1].clone())

    def forward(self, x):
        return x @ self.read(self.codes).T * self.scales.T


@pytest.mark.parametrize(
    ("form", "misread"),
    [
        ("int8", lambda w: w.float().clamp(min=-127)),
        ("fp8", lambda w: w.float() * ((w.float().abs() >= 2**-6) | (w.float().abs().amax() > 1))),
    ],
)
def test_a_modules_codes_are_probed(form, misread):
    weights, args = results.quantised(torch.randn(16, 64), form), (torch.randn(4, 64),)
    assert not check(Quantised(weights), Quantised(weights), args).held
    assert "in the weight codes" in refusal(Quantised(weights, misread), Quantised(weights), args)


@pytest.mark.parametrize("library", ["torch", "numpy", pytest.param("jax", marks=pytest.mark.full)])
@pytest.mark.parametrize("dtype", ["i8", "e4m3"])
def test_a_step_that_no_input_can_imitate_may_round(library, dtype):
    """Near its peak, a softmax of small logits hardly follows a relative change in them."""
    functions, cast, array = library_named(library, dtype)
    top = DTYPES[dtype].largest or 127

    def reference(x, through="float32", last=lambda steps: steps):
        weights = functions.exp(cast(x, "float32") / 256 - functions.amax(x / 256, 1)[:, None])
        steps = last(cast(cast(weights, through), "float32") * (0.9 * top))
        return cast(steps.round() if dtype == "i8" else steps)

    args = (cast(array(8 * normal(64, 256)), "float16"),)
    assert passes(lambda x: reference(x, "float16"), reference, args)
    assert refusal(lambda x: reference(x, last=lambda steps: steps * 0.99), reference, args)


@pytest.mark.parametrize("dtype", FP8_FORMATS)
def test_fp8_in_bytes_is_probed_as_fp8(dtype):
    record = DTYPES[dtype]
    held = getattr(torch, record.full_name)

    def reference(x, w, read=lambda w: w):
        return x @ read(w.view(held).float()).T

    def with_(read):
        return lambda x, w: reference(x, w, read)

    args = (
        torch.randn(4, 64),
        (torch.randn(8, 64).clamp(-2, 2) + 3)
        .mul(torch.randn(8, 64).sign())
        .to(held)
        .view(torch.uint8),
    )
    least = record.codes.grid[record.codes.grid > 0][0]
    assert passes(with_(torch.clone), reference, args)
    assert refusal(with_(lambda w: w.clamp(max=0.9 * record.largest)), reference, args)
    assert refusal(with_(lambda w: w * (w.abs() > least)), reference, args)


@pytest.mark.parametrize(
    "misread",
    [lambda e: (e.view(torch.int8) - 127.0).exp2(), lambda e: (e - 127.0).exp2().half().float()],
    ids=["signed", "through float16"],
)
def test_exponents_in_bytes_go_far_from_the_example(misread):
    def reference(x, exponents, read=lambda e: (e - 127.0).exp2()):
        return x * read(exponents).repeat_interleave(32, 1)

    args = torch.randn(8, 128), torch.randint(119, 122, (8, 4), dtype=torch.uint8)
    assert refusal(lambda *args: reference(*args, misread), reference, args)


def test_a_zero_scale_is_wrong_in_any_layout():
    def padded(x, fault=None):
        codes, scales = results.quantised(x, "fp8", 128, fault)
        return codes, torch.nn.functional.pad(scales.T, (0, 3))

    assert "a scale is 0" in refusal(
        lambda x: padded(x, "zero scale"), padded, (torch.randn(5, 256),)
    )


@pytest.mark.parametrize("seed", range(4))
def test_values_may_underflow_in_float16_before_they_are_quantised(seed):
    def kernel(gate, up):
        return results.by_inverse(torch.nn.functional.silu(gate) * up, "fp8", 128)

    def reference(gate, up):
        return results.quantised(results.gated(gate, up), "fp8", 128)

    assert passes(kernel, reference, tuple(torch.randn(2, 32, 512).half()), seed=seed)


def test_codes_beside_scales_have_an_unknown_loss():
    def truncating(x):
        return results.quantised(x, "int8", fault="truncates")

    contender, args = Contender(truncating, reference=truncating), (torch.randn(4, 64),)
    assert check(contender, lambda x: results.quantised(x, "int8"), args).loss == float("inf")


def test_a_report_marks_what_was_prepared(time):
    packed = Contender(time.costing(1, torch.matmul), prepare=lambda x, w: (x, w.T.contiguous()))
    contenders = {"plain": time.costing(1, torch.inner), "packed": packed}
    lines = str(
        compare(contenders, tuple(torch.randn(2, 4, 8)), reference=torch.inner)
    ).splitlines()
    assert [line.split()[0] for line in lines if "prepared" in line] == ["packed", "prepared:"]


def test_rounding_coordinates_is_no_quantisation():
    def resized(x, shift=0.0):
        return x[:, (torch.arange(200) * 1.27 + shift).round().long()]

    assert refusal(lambda x: resized(x, 0.1), resized, (torch.randn(8, 256).bfloat16(),))
