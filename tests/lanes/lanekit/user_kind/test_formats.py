"""Quantised formats in a user's kinds, and as each device holds them."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lanekit import Input, Kernel, Lane, Output, Unsupported, decode, encode, kind, rounded
from lanekit.authoring.lane import definition_of
from lanekit.devices.numpy.precision import Wide
from lanekit.devices.packing import holder_of
from lanekit.devices.torch.tensors import TorchTensors
from lanekit.kinds.inputs import timed_input
from lanekit.model.dtypes import DTYPES
from lanekit.model.errors import WrongResult
from support.in_process import NO_REPEATS, verify_lane
from support.programs import ROOT, lacking, need_module, run

FP8 = ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
FOUR_BITS = ["e2m1", "i4", "u4"]
FORMATS = [*FP8, "e8m0", *FOUR_BITS]
CPU = ["--device", "cpu", "--threads", "1"]


def verify(name, kernel, device="numpy", **settings):
    lane = Lane("test", device)
    lane.kernel(name.rsplit("_", 2)[0], **settings)(kernel)
    return verify_lane(lane, name, argv=CPU, clock=NO_REPEATS)


def spec_of(name):
    return definition_of(Lane("test")).kinds.resolve(name)


def opened(device, place):
    flags = ["--device", place, "--threads", "1"]
    return definition_of(Lane("test", device)).configure(flags).open_device()


def drawn(dtype, **settings):
    kind(size="N", inputs={"x": Input("N", dtype)}, outputs={"y": "N"}, name="same")(lambda x: x)
    return timed_input(spec_of("same_f32_8k"), 0, **settings)


@pytest.mark.parametrize("dtype", [*FP8, *FOUR_BITS, "i8", "u8"])
def test_codes_fill_their_range(dtype):
    codes, values = DTYPES[dtype].codes, drawn(dtype)
    ends = (
        codes.grid[[0, -1]] if codes else [np.iinfo(values.dtype).min, np.iinfo(values.dtype).max]
    )
    assert [values.min(), values.max()] == list(ends)
    assert len(np.unique(values)) >= (15 if dtype in FOUR_BITS else 60)


def test_scales_are_positive_and_near_their_size():
    assert list(np.unique(drawn("e8m0"))) == [0.25, 0.5, 1, 2, 4]
    for dtype in ("f32", "e4m3"):
        values = drawn(dtype, scale=4, positive=True)
        assert 2 <= values.min() < 2.1 and 5.9 < values.max() <= 6


@pytest.mark.parametrize(
    "tensor",
    [
        Input("N", "i8", positive=True),
        Input("N", positive=True, values=lambda: 1),
        Input("N", "e8m0", scale=-1),
    ],
)
def test_a_scale_that_cannot_be_positive_is_refused(tensor):
    with pytest.raises(ValueError, match="positive"):
        kind(size="N", inputs={"x": tensor})


def test_rounded_keeps_the_arrays_type_and_saturates():
    x = Wide.adopt(np.array([2.5, 3.5, -1e6, 17.0]))
    assert type(rounded(x, "e4m3")) is Wide and rounded(x, "i8").dtype == np.float64
    assert rounded(x, "e4m3").tolist() == [2.5, 3.5, -448, 16]
    assert rounded(x, "i8").tolist() == [2, 4, -128, 17]
    assert rounded(x, "u4").tolist() == [2, 4, 0, 15]
    with pytest.raises(ValueError, match=r"one of e4m3.*not 'fp8'"):
        rounded(x, "fp8")
    with pytest.raises(ValueError, match="takes floats"):
        rounded(np.arange(3), "e2m1")
    with pytest.raises(ValueError, match="a NumPy array, not Tensor"):
        rounded(torch.ones(3), "e2m1")


def test_a_reference_may_quantise_inside_the_operation():
    """It gets NumPy's arrays, though this module imports torch."""
    inputs = {"x": "T,I", "w": Input("O,I", "e4m3")}
    kind(size="TxIxO", inputs=inputs, name="static")(lambda x, w: rounded(x * 512, "e4m3") @ w.T)

    def kernel(x, w):
        return decode(encode(x * 512, "e4m3"), "e4m3") @ decode(w, "e4m3").T

    assert verify("static_f32_4x40x6", kernel)["math"] == "f32"
    with pytest.raises(WrongResult, match="elements are wrong"):
        verify("static_f32_4x40x6", lambda x, w: x * 512 @ decode(w, "e4m3").T)


def test_a_quantised_result_keeps_its_dtype_undeclared():
    @kind(size="TxD", inputs={"x": "T,D"})
    def in_numpy(x):
        scaled_back = rounded(x * 8, "i4")
        scaled_back /= 8
        return rounded(x, "e4m3").T, rounded(x * 8, "i4"), scaled_back, rounded(x, "e5m2") * 1

    kind(size="N", inputs={"x": "N"}, name="in_torch")(lambda x: x.to(torch.float8_e5m2))
    assert [y.dtype for y in spec_of("in_numpy_bf16_3x9").outputs] == ["e4m3", "i4", "bf16", "bf16"]
    assert spec_of("in_torch_bf16_9").outputs[0].dtype == "e5m2"


def test_a_4_bit_code_moves_half_a_byte():
    kind(size="N", inputs={"x": Input("N", "u4")}, name="widen")(lambda x: x * 1.0)
    assert spec_of("widen_f32_9").moved_bytes == 5 + 36


HELD = {
    "numpy": ["uint8"] * 8,
    "torch": [*(DTYPES[x].full_name for x in FORMATS[:5]), "float4_e2m1fn_x2", "uint8", "uint8"],
    "tinygrad": [*(f"fp8{x}" for x in FP8), *["uchar"] * 4],
    "jax": [DTYPES[x].full_name for x in FORMATS],
}


@pytest.mark.parametrize(("name", "place"), [("numpy", "cpu"), ("torch", "cpu")])
def test_a_device_holds_every_code_in_its_own_dtype(name, place):
    device = opened(name, place)
    for dtype, held in zip(FORMATS, HELD[name], strict=True):
        host = np.resize(np.arange(2 ** DTYPES[dtype].bits, dtype=np.uint8), (4, 67))
        holder = holder_of(device, dtype, host.shape)
        buffer = holder.refill(holder.upload(host * 0, dtype), host)
        assert str(buffer.dtype).rpartition(".")[2] == held
        assert tuple(buffer.shape) == (4, 34 if dtype in FOUR_BITS and name != "jax" else 67)
        assert np.array_equal(holder.download(buffer), host) and not holder.stray_write(buffer)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "device"), [("jax", "cpu"), ("tinygrad", "cpu"), ("tinygrad", "CL")]
)
def test_so_does_a_device_that_changes_its_process(name, device):
    need_module(name)
    if device == "CL" and not any(Path("/etc/OpenCL/vendors").glob("*pocl*")):
        lacking("PoCL")
    test = test_a_device_holds_every_code_in_its_own_dtype.__name__
    code = (
        f"import runpy, sys; sys.path.append({str(ROOT / 'tests')!r}); "
        f"runpy.run_path({__file__!r})[{test!r}]({name!r}, {device!r})"
    )
    assert run(sys.executable, "-c", code).status == 0


def test_torch_says_where_it_holds_no_fp8():
    on_metal = SimpleNamespace(target=torch.device("mps"))
    assert TorchTensors.container_of(on_metal, "u4") == "u8"
    with pytest.raises(Unsupported, match="no float8_e4m3fn on mps"):
        TorchTensors.container_of(on_metal, "e4m3")


def test_codes_are_packed_after_the_layout_and_so_are_constants():
    kind(size="TxD", inputs={"x": Input("T,D", "i4")}, name="widen")(lambda x: x * 1.0)
    lane, seen = Lane("test"), []

    @lane.setup("widen")
    def widen(job):
        def kernel(pairs):
            codes = np.stack([pairs[:, 0] & 15, pairs[:, 0] >> 4, pairs[:, 1]])
            return decode(codes, "i4").astype(np.float32)

        seen.append(job.constant(np.array([1, -1, 7]), "i4").tolist())
        return Kernel(kernel, layout={"x": np.transpose})

    assert verify_lane(lane, "widen_f32_3x8", clock=NO_REPEATS)["laid_out"] == ["x"]
    assert seen == [[0xF1, 0x07]]


def test_a_torch_reference_gets_4_bit_codes_decoded():
    kind(size="N", inputs={"x": Input("N", "e2m1")}, name="widen", library="torch")(
        lambda x: x.neg()
    )

    def kernel(pairs):
        return -decode(np.stack([pairs & 15, pairs >> 4], -1).reshape(-1), "e2m1")

    assert verify("widen_f32_40", kernel)["error_bound"] == "automatic"


def test_a_4_bit_result_must_be_packed():
    inputs, outputs = {"x": Input("T,D", scale=14)}, {"out": Output("T,D", "i4")}
    kind(size="TxD", inputs=inputs, outputs=outputs, name="narrow")(lambda x: x)

    def packed(x, out, first=0):
        codes = np.pad(encode(x.T, "i4"), [(0, 0), (0, 1)])
        out[...] = codes[:, first::2] | codes[:, 1 - first :: 2] << 4

    settings = {"layout": {"out": np.transpose}, "out": True}
    assert verify("narrow_f32_5x8", packed, **settings)["laid_out"] == ["out"]
    with pytest.raises(WrongResult, match="elements are wrong"):
        verify("narrow_f32_5x8", lambda x, out: packed(x, out, 1), **settings)
    with pytest.raises(WrongResult, match=r"shape \(5, 4\), with two 4-bit codes"):
        verify("narrow_f32_5x8", lambda x: encode(x, "i4"))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("e4m3", None), ("i8", None), ("e4m3", lambda rng, shape: rng.normal(size=shape))],
)
def test_codes_and_scales_are_probed(dtype, values):
    """These scales happen to add up to 1, as shares do."""
    inputs = {
        "x": Input("T,D", dtype, values=values),
        "scale": Input("D", "f32", scale=2**-6, positive=True),
    }
    kind(size="TxD", inputs=inputs, name="scaled")(lambda x, scale: x.astype(np.float32) * scale)
    seen = []

    def kernel(x, scale):
        seen.append((decode(x, dtype).copy(), scale.copy()))
        return seen[-1][0] * scale

    verify("scaled_f32_8x64", kernel)
    largest = 448 if dtype == "e4m3" else 127
    assert any((x == largest).all(1).any() for x, _ in seen)
    assert any(not x.any(1).all() for x, _ in seen)
    assert any(not scale.any() for _, scale in seen)
    assert not any((scale < 0).any() for _, scale in seen)


@pytest.mark.parametrize("dtype", ["i8", "e4m3"])
def test_a_step_before_rounded_may_round_in_the_kernels_tier(dtype):
    """A relative change of x hardly moves these values, and so cannot imitate their rounding."""
    kind(size="TxD", inputs={"x": "T,D"}, name="flat")(
        lambda x: rounded((1 + np.tanh(x) / 8) * 104, dtype)
    )

    def kernel(x, gain=104):
        steps = (1 + np.tanh(x) / 8).astype(np.float16).astype(np.float32) * gain
        return encode(rounded(steps, dtype), dtype)

    assert verify("flat_f32_64x256", kernel, math="tf32")["math"] == "tf32"
    with pytest.raises(WrongResult, match="elements are wrong"):
        verify("flat_f32_64x256", lambda x: kernel(x, 103), math="tf32")
