"""The quantised suite's kinds, and the lanes that cover them."""

import os
import sys

import numpy as np
import pytest

import torchlane
from lanekit import Lane, decode, encode
from lanekit.kinds.catalogue import SUITES
from lanekit.kinds.registry import all_built_in
from lanekit.kinds.suites import matching
from lanekit.model.errors import WrongResult
from support.in_process import NO_REPEATS, verify_lane
from support.programs import BRIEF, environment, lane, need_module, run, versus, write_lane
from support.sizes import ODD_QUANTISED


@pytest.mark.parametrize("suite", ["quantised", "quantised-small"])
def test_a_suite_has_every_kind(suite):
    assert {all_built_in().resolve(name).kind for name in SUITES[suite]} == set(ODD_QUANTISED)


def test_a_glob_that_matched_other_workloads_takes_no_quantised_ones():
    assert matching("*_bf16_2048x4096") == [
        f"{x}_bf16_2048x4096" for x in ("add_rmsnorm", "rmsnorm_backward")
    ]
    assert len(matching("w4a16_*")) == 5


def test_a_decode_moves_half_a_byte_for_each_weight():
    spec = all_built_in().resolve("w4a16_bf16_1x256x64x128")
    assert spec.moved_bytes == 2 * 256 + 64 * 128 + 2 * 64 * 2 * 2 + 2 * 64


# Kernels that add up a group at a time, unlike the references. `fault` names a usual mistake.


def unpacked(pairs, length, fault):
    halves = [pairs >> 4, pairs & 15] if fault == "swapped nibbles" else [pairs & 15, pairs >> 4]
    return np.stack(halves, -1).reshape(len(pairs), -1)[:, :length]


def by_groups(x, w, x_scale, w_scale, width, fault):
    if fault == "next scale":
        w_scale = np.roll(w_scale, 1, 1)
    count = x.shape[1] // width if fault == "no last group" else x_scale.shape[1]
    parts = [slice(group * width, (group + 1) * width) for group in range(count)]
    return sum(
        x[:, part] @ w[:, part].T * x_scale[:, group, None] * w_scale[:, group]
        for group, part in enumerate(parts)
    )


def w8a8_int8(x, w, x_scale, w_scale, fault):
    w = np.maximum(w, -127) if fault == "no lowest code" else w
    sums = x.astype(np.int32) @ w.astype(np.int32).T
    return sums.astype(np.float32) * np.outer(x_scale, w_scale)


def w8a8_fp8(x, w, x_scale, w_scale, fault):
    w = decode(w, "e4m3fnuz" if fault == "fnuz" else "e4m3")
    return decode(x, "e4m3") @ w.T * np.outer(x_scale, w_scale)


def w8a8_block(x, w, x_scale, w_scale, fault):
    by_row = w_scale.repeat(128, 0)[: len(w)]
    return by_groups(decode(x, "e4m3"), decode(w, "e4m3"), x_scale, by_row, 128, fault)


def w4a16(x, w, scale_zero, fault):
    codes, ones = unpacked(w, 77, fault) - np.float32(8), np.ones((len(x), 3), np.float32)
    zeros = by_groups(x, np.ones_like(codes), ones, scale_zero[..., 1], 32, fault)
    return by_groups(x, codes, ones, scale_zero[..., 0], 32, fault) + zeros * (fault != "no zero")


def mxfp4(x, w, x_scale, w_scale, fault):
    x, w = decode(unpacked(x, 77, None), "e2m1"), decode(unpacked(w, 77, fault), "e2m1")
    return by_groups(x, w, decode(x_scale, "e8m0"), decode(w_scale, "e8m0"), 32, fault)


def steps_of(x, largest, fault):
    peak = np.maximum(np.abs(x).max(1), 0 if fault == "scale of zero" else 1e-10)
    return x * (largest / peak)[:, None], peak / largest


def quantise_int8(x, fault):
    steps, scale = steps_of(x, 127, fault)
    return (steps if fault == "truncation" else np.rint(steps)).astype(np.int8), scale


def quantise_fp8(x, fault):
    steps, scale = steps_of(x, 448, fault)
    if fault == "truncation":
        steps = (steps.view(np.int32) & -1 << 20).view(np.float32)
    return encode(steps, "e4m3"), scale


FAULTS = {
    w8a8_int8: ["no lowest code"],
    w8a8_fp8: ["fnuz"],
    w8a8_block: ["next scale", "no last group"],
    w4a16: ["swapped nibbles", "next scale", "no zero", "no last group"],
    mxfp4: ["swapped nibbles", "next scale", "no last group"],
    quantise_int8: ["truncation", "scale of zero"],
    quantise_fp8: ["truncation", "scale of zero"],
}


def verify(kernel, fault=None):
    mine, kind = Lane("test"), kernel.__name__
    mine.kernel(kind)(lambda *operands: kernel(*operands, fault))
    return verify_lane(mine, f"{kind}_f32_{ODD_QUANTISED[kind]}", clock=NO_REPEATS)


@pytest.mark.parametrize("kernel", FAULTS)
def test_a_right_kernel_passes_at_a_ragged_size(kernel):
    assert verify(kernel)["math"] == "f32"


@pytest.mark.parametrize(("kernel", "fault"), [(k, f) for k in FAULTS for f in FAULTS[k]])
def test_a_usual_mistake_is_refused(kernel, fault):
    with pytest.raises(
        WrongResult, match="row of zeros" if fault == "scale of zero" else "elements are wrong"
    ):
        verify(kernel, fault)


@pytest.fixture
def without_ml_dtypes(tmp_path):
    """An environment in which it cannot be imported or found."""
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ml_dtypes'] = None")
    env = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{environment()['PYTHONPATH']}"}
    assert (
        run(
            sys.executable, "-c", "try: import ml_dtypes\nexcept ImportError: exit(7)", env=env
        ).status
        == 7
    )
    return env


@pytest.mark.full
def test_a_bundled_numpy_lane_needs_no_ml_dtypes(without_ml_dtypes):
    body = """
        from lanekit import decode
        @lane.kernel("w8a8_fp8")
        def product(x, w, x_scale, w_scale):
            return decode(x, "e4m3") @ decode(w, "e4m3").T * x_scale[:, None] * w_scale
    """
    bundle, name = versus("bundle", write_lane(body)).out.encode(), "w8a8_fp8_f32_3x9x5"
    ran = run(sys.executable, "-", name, *BRIEF, stdin=bundle, env=without_ml_dtypes)
    assert ran.statuses == {name: "ok"}, ran.err


# Beyond the ragged sizes, those that the frameworks' own kernels need.
EVEN = ["w4a16_bf16_3x96x80x32", "w4a16_f32_3x96x80x32", "mxfp4_bf16_3x96x5"]
REFUSED = {
    "torchlane": {"w8a8_block": "Hopper", "mxfp4": "Blackwell", "w4a16_bf16_5": "full groups"},
    "jaxlane": {"mxfp4_bf16_5": "full groups"},
    "tinylane": {"w8a8_block": "emulates", "fp8": "emulates", "mxfp4": "no kernel"},
}


@pytest.mark.full
@pytest.mark.parametrize("script", REFUSED)
def test_a_lane_covers_what_its_framework_can_run(script, without_ml_dtypes):
    env = without_ml_dtypes
    if script == "jaxlane":
        need_module("jax")
        env = None  # JAX itself needs ml_dtypes
    names = [*(f"{kind}_bf16_{size}" for kind, size in ODD_QUANTISED.items()), *EVEN]
    ran = lane(script, "--device", "cpu", *names, env=env)
    for name in names:
        row = ran.by_workload()[name]
        reason = next((why for part, why in REFUSED[script].items() if part in name), None)
        assert row["status"] == ("unsupported" if reason else "ok"), (name, row.get("note"))
        assert not reason or reason in row["note"]


@pytest.mark.full
def test_tinygrads_fp8_kernels_are_right_on_its_simulator():
    names = ["w8a8_fp8_f32_2x5x3", "w8a8_block_f32_1x130x2", "quantise_fp8_f32_3x9"]
    ran = lane("tinylane", "--device", "python", *names)
    assert ran.err.count("the result is right") == len(names), ran.err


def test_blackwells_scales_lie_in_tiles_of_128_by_4():
    numbers = np.arange(1, 1 + 200 * 12).reshape(200, 12)
    row, column = np.indices(numbers.shape)
    tile = row // 128 * 3 + column // 4
    place = 512 * tile + 16 * (row % 32) + 4 * (row % 128 // 32) + column % 4
    assert np.array_equal(torchlane.swizzled(numbers)[place], numbers)
