"""A kind that one lane adds, with two outputs and dtypes of their own."""

import hashlib
import itertools
from dataclasses import replace

import numpy as np
import pytest

from lanekit import Lane
from lanekit.authoring.lane import definition_of
from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.checks import Block, Case, Oracle
from lanekit.kinds.draws import uniform
from lanekit.kinds.kind import Kind, Operand
from lanekit.model.errors import WrongResult
from support.in_process import verify_lane

NAME = "add_max_f32_5x7"


def reference(case):
    total = case.inputs[0].astype(np.float64) + case.inputs[1]
    yield Block(total)
    yield Block(total.max(1), output=1)


def probes(dims, reach, rng):
    yield Case("noise", (uniform(rng, *dims), uniform(rng, dims[1])))


ADD_MAX = Kind(
    name="add_max",
    summary="x + bias, and the largest of each row",
    dims="mn",
    inputs={"x": Operand("mn"), "bias": Operand("n", "f16")},
    outputs={"total": Operand("mn"), "largest": Operand("m", "f16")},
    flops=lambda m, n: 2 * m * n,
    checks=Oracle(reference, lambda *_: 0.0, probes),
)


def right(x, bias):
    assert (x.dtype, bias.dtype) == (np.float32, np.float16)
    return x + bias, (x + bias).max(1).astype(np.float16)


def lane_of(kernel, kind=ADD_MAX, **settings):
    lane = Lane("test")
    definition_of(lane).kinds.add(kind)
    lane.kernel(kind.name, **settings)(kernel)
    return lane


def test_a_kind_belongs_to_the_lane_that_added_it():
    spec = definition_of(lane_of(right)).kinds.resolve(NAME)
    assert [(t.name, t.shape, t.dtype, t.role) for t in spec.tensors] == [
        ("x", (5, 7), "f32", "input"),
        ("bias", (7,), "f16", "input"),
        ("total", (5, 7), "f32", "output"),
        ("largest", (5,), "f16", "output"),
    ]
    assert (spec.flops, spec.moved_bytes) == (70, 4 * 70 + 2 * 12)
    assert definition_of(Lane("other")).kinds.find(NAME) is None


def test_a_name_is_taken_once():
    with pytest.raises(ValueError, match="already a kind 'matmul'"):
        lane_of(right, replace(ADD_MAX, name="matmul"))


def test_outputs_may_be_returned_or_written():
    def into(x, bias, total, largest):
        total[:], largest[:] = right(x, bias)

    assert verify_lane(lane_of(right), NAME)["output"] == "fresh"
    assert verify_lane(lane_of(into, out=True), NAME)["output"] == "reused"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda total, largest: (total, largest * np.float16(1.01)), "in 'largest', 5 of 5"),
        (lambda total, largest: (total * np.float32(1.0001), largest), "in 'total', 35 of 35"),
        (lambda total, largest: (total, total.max(1)), "in 'largest', the output's dtype"),
        (lambda total, largest: total, "a tuple of its outputs: total, largest"),
    ],
)
def test_each_output_is_judged_in_its_own_dtype(spoil, cause):
    with pytest.raises(WrongResult, match=cause):
        verify_lane(lane_of(lambda *inputs: spoil(*right(*inputs))), NAME)


def test_an_output_that_the_reference_skips_does_not_pass():
    first = replace(ADD_MAX.checks, reference=lambda case: itertools.islice(reference(case), 1))
    with pytest.raises(ValueError, match="0 of the 5 elements of 'largest'"):
        verify_lane(lane_of(right, replace(ADD_MAX, checks=first)), NAME)


def test_the_digest_follows_the_definition_and_not_its_wording():
    assert replace(ADD_MAX, summary="other words").digest == ADD_MAX.digest
    assert replace(ADD_MAX, source=lambda: "x - bias").digest != ADD_MAX.digest


def test_built_in_kinds_keep_the_digests_that_stored_rows_carry():
    together = " ".join(kind.digest for kind in KINDS[:18])
    assert hashlib.sha256(together.encode()).hexdigest()[:12] == "df6fa8096f95"
