"""Right kernels pass at awkward shapes. This is a slice of benchmarks/shapes.py."""

import platform

import pytest

import asmlane
from support import right_kernels as right
from support.in_process import verify
from support.narrow_kernels import NARROW
from support.programs import lane
from support.shapes import in_dtype, numpy_lanes, refusal, workloads_of


def test_products_rounded_to_bf16_pass_among_thousands_of_sums():
    kernel = in_dtype(NARROW["bf16"]["dense"]["rounded products"], "bf16")
    for seed in range(6):
        verify("dense_bf16_1x257x1031", kernel, seed)


def test_a_very_long_head_may_be_summed_term_by_term():
    def product(a, b):
        return right.sequential(a[:, None] * b.T)

    for seed in range(3):
        verify("attention_f32_2x10007", lambda *x: right.attention(*x, product=product), seed)


@pytest.mark.full
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
def test_the_assembly_lane_passes():
    names = workloads_of(asmlane.lane)[::2]
    assert [note for name in names if (note := refusal(asmlane.lane, name, 1))] == []


@pytest.mark.full
def test_numpy_kernels_pass():
    pairs = [(own, name) for own in numpy_lanes() for name in workloads_of(own)]
    notes = [refusal(own, name, seed) for seed, (own, name) in enumerate(pairs[::47])]
    assert [note for note in notes if note] == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "name"), [("torchlane", "reduce_f16_100003"), ("tinylane", "softmax_f16_1x70001")]
)
def test_a_framework_keeps_no_long_sum_in_f16(script, name):
    assert lane(script, "--device", "cpu", "--threads", "2", name).statuses == {name: "ok"}
