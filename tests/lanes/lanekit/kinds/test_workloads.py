import json

import numpy as np
import pytest

from lanekit import decode, encode
from lanekit.kinds.catalogue import KINDS, SUITES
from lanekit.kinds.checks import Oracle
from lanekit.kinds.inputs import input_stream, timed_case
from lanekit.kinds.ppo import reference as ppo
from lanekit.kinds.registry import Registry
from lanekit.kinds.suites import select
from lanekit.model.errors import UsageError
from support.programs import ROOT
from support.rows import BUILT_IN

VECTORS = json.loads((ROOT / "fixtures/vectors.json").read_text())


def test_stream_agrees_with_the_vectors():
    assert {at: float(input_stream(int(at), 1)[0]) for at in VECTORS["fill"]} == VECTORS["fill"]
    assert input_stream(0, 65537)[-1] == VECTORS["fill"]["65536"]
    assert input_stream(2**32 - 1, 3)[2] == VECTORS["fill"]["1"]


def test_battery_is_the_original_in_order():
    assert list(SUITES["battery"]) == list(VECTORS["workloads"])


@pytest.mark.full
@pytest.mark.parametrize("name", VECTORS["workloads"])
def test_costs_and_reference_agree_with_the_vectors(name):
    spec, expected = BUILT_IN.resolve(name), VECTORS["workloads"][name]
    assert (spec.flops, spec.moved_bytes) == (expected["flops"], expected["moved_bytes"])
    blocks = BUILT_IN[spec.kind].checks.reference(timed_case(spec))
    output = np.concatenate([block.expected.reshape(-1) for block in blocks])
    assert np.linalg.norm(output) == pytest.approx(expected["output_l2"], rel=1e-9)
    for at, value in expected["output_at"].items():
        assert output[int(at)] == pytest.approx(value, rel=1e-9, abs=1e-13)


@pytest.mark.parametrize("name", VECTORS["ppo"])
def test_ppo_reference_agrees_with_the_vectors(name):
    expected = VECTORS["ppo"][name]
    losses, parameters = ppo.train(ppo.standard_episode(*BUILT_IN.find(name).dims))
    flat = np.concatenate([p.reshape(-1) for p in parameters])
    assert losses == pytest.approx(expected["losses"], abs=1e-7)
    assert flat.size == expected["parameters"]
    assert flat @ flat == pytest.approx(expected["sumsq"], rel=1e-7)
    assert flat.sum() == pytest.approx(expected["sum"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "flops", "moved_bytes"),
    [
        ("matmul_f32_3x5x7", 210, 4 * (15 + 35 + 21)),
        ("matmul_bf16_8192", 2 * 8192**3, 2 * 3 * 8192**2),
        ("gelu_f16_1k", 5120, 4096),
        ("gelutanh_f32_10", 90, 80),
        ("copy_f32_10", 0, 80),
        ("upload_f32_10", 0, 40),
        ("transfer_bf16_10", 0, 20),
        ("ppo_f32_10000", 6 * 10000 * 100_736, 4 * (130_000 + 6 * 101_765)),
    ],
)
def test_costs(name, flops, moved_bytes):
    assert (BUILT_IN.find(name).flops, BUILT_IN.find(name).moved_bytes) == (flops, moved_bytes)


def test_quick_has_every_kernel_kind():
    kernels = {kind.name for kind in KINDS if isinstance(kind.checks, Oracle) and not kind.bitwise}
    assert {spec.kind for spec in select(["quick"], Registry(KINDS))} == kernels


def test_selection_keeps_order_and_drops_other_spellings():
    chosen = select(
        ["softmax_*", "matmul_f32_1k", "matmul_f32_1024x1024x1024", "gelu_*"], Registry(KINDS)
    )
    assert [w.name for w in chosen] == ["softmax_f32_4096x4096", "matmul_f32_1k", "gelu_f32_16m"]


@pytest.mark.parametrize(
    "name",
    ["matmul_f32_0", "matmul_f64_8", "softmax_f32_64", "matmul_f32_2x2", "reduce_f32_1g",
     "reduce_f32_-1", "reduce_f32_٣", "ppo_bf16_8", "nothing*", ""],
)  # fmt: skip
def test_bad_names_are_usage_errors(name):
    with pytest.raises(UsageError):
        select([name], Registry(KINDS))


def test_bf16_rounds_to_nearest_even_and_keeps_nan():
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -np.inf, np.nan], np.float32)
    rounded = decode(encode(values, "bf16"), "bf16")
    np.testing.assert_array_equal(rounded, [1, 1 + 2**-6, 1 + 2**-7, -np.inf, np.nan])
