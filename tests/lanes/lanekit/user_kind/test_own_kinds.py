"""Kinds that a user defines, in one process."""

import numpy as np
import pytest
import torch

from lanekit import Input, Lane, Output, kind
from lanekit.authoring.lane import definition_of
from lanekit.model.errors import BadReference, WrongResult
from support.in_process import verify_lane

ROWS = {"size": "TxD", "inputs": {"x": "T,D"}}


def verify(name, kernel, device="numpy", **settings):
    lane = Lane("test", device)
    own, dtype, _ = name.rsplit("_", 2)
    lane.kernel(own, dtypes=[dtype], **settings)(kernel)
    return verify_lane(lane, name, calls=3, argv=["--device", "cpu", "--threads", "1"])


def spec_of(name):
    return definition_of(Lane("test")).kinds.resolve(name)


def define_cross_entropy():
    labels = Input("T", "i64", values=lambda rng, T, V: rng.integers(0, V, T))

    @kind(size="TxV", inputs={"x": Input("T,V", scale=8), "y": labels}, flops="4*T*V")
    def cross_entropy(x, y, T):
        shifted = x - x.max(1, keepdims=True)
        return np.log(np.exp(shifted).sum(1)) - shifted[np.arange(T), y], x.argmax(1)


def test_outputs_are_found_from_the_reference():
    define_cross_entropy()
    spec = spec_of("cross_entropy_bf16_9x70")
    assert [(own.shape, own.dtype) for own in spec.outputs] == [((9,), "bf16"), ((9,), "i64")]
    assert (spec.flops, spec.moved_bytes) == (4 * 630, 2 * 630 + 9 * (8 + 2 + 8))


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_a_numpy_reference_judges_a_torch_lane(dtype):
    def kernel(x, y):
        return torch.nn.functional.cross_entropy(x, y, reduction="none"), x.argmax(1)

    define_cross_entropy()
    fields = verify(f"cross_entropy_{dtype}_9x70", kernel, "torch")
    assert (fields["error_bound"], fields["math"]) == ("automatic", dtype)
    with pytest.raises(WrongResult, match=r"in out\[0\].*--seed 0"):
        verify(f"cross_entropy_{dtype}_9x70", lambda x, y: kernel(x, y * 0), "torch")


def test_a_torch_reference_judges_a_numpy_lane():
    kind(**ROWS, name="soft")(lambda x: torch.softmax(x, 1))
    with pytest.raises(WrongResult, match="on the probe"):
        verify("soft_f32_9x70", lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True))


def test_a_size_can_be_computed_with_and_must_come_out_whole():
    kind(**ROWS, outputs={"half": Output("T,D/2")}, name="halves")(lambda x: x[:, ::2] * x[:, 1::2])
    assert spec_of("halves_f32_3x8").outputs[0].shape == (3, 4)
    with pytest.raises(ValueError, match=r"D/2 is 3\.5"):
        spec_of("halves_f32_3x7")


def test_passed_outputs_are_poisoned_and_guarded():
    def skips_the_last(x, doubled, signs):
        doubled[...], signs[:-1] = 2 * x, x[:-1] > 0

    kind(**ROWS, name="two")(lambda x: (2 * x, x > 0))
    with pytest.raises(WrongResult, match=r"in out\[1\]"):
        verify("two_f32_9x7", skips_the_last, out=True)


def test_an_input_may_be_declared_in_place():
    @kind(size="N", inputs={"p": "N", "g": "N"}, inplace=["p"])
    def step(p, g):
        p -= 0.1 * g

    assert verify("step_f32_99", step)["nan_count"] == 0
    with pytest.raises(WrongResult, match="changed its input 'g'"):
        verify("step_f32_99", lambda p, g: np.subtract(p, np.multiply(g, 0.1, out=g), out=p))


def test_a_stated_tolerance_admits_an_approximation_and_the_row_says_so():
    kind(**ROWS, name="exact")(lambda x: np.tanh(x))
    kind(**ROWS, name="rough", rtol=0.01)(lambda x: np.tanh(x))
    assert verify("rough_f32_9x7", lambda x: np.tanh(x) * 1.005)["error_bound"] == "stated"
    for name, gain in (("exact", 1.005), ("rough", 1.02)):
        with pytest.raises(WrongResult):
            verify(f"{name}_f32_9x7", lambda x, gain=gain: np.tanh(x) * gain)


def test_a_kinds_own_probes_are_run():
    kind(**ROWS, name="sinc", probes=lambda T, D: [{"x": np.zeros((T, D))}])(lambda x: np.sinc(x))
    with pytest.raises(WrongResult, match="own probe 1"):
        verify("sinc_f32_9x7", lambda x: np.sin(np.pi * x) / (np.pi * x))


def test_a_reference_that_is_undefined_on_the_timed_inputs_is_blamed():
    kind(**ROWS, name="root")(lambda x: np.sqrt(x))
    with pytest.raises(BadReference, match="values="):
        verify("root_f32_9x7", np.sqrt)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"size": "T,D"}, "with x between them"),
        ({"inputs": {"x": "TxD"}}, "write a shape with commas"),
        ({"inputs": {"x": Input("T", "i32")}}, "needs `values`"),
        ({"inputs": {"x": "T", "y": "T"}}, "must take x, y"),
        ({"inplace": ["y"]}, "the inputs are x"),
        ({"name": "softmax"}, "built-in kind"),
        ({"dtypes": ["f8"]}, "dtypes are among"),
    ],
)
def test_a_faulty_definition_is_named(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        kind(**{**ROWS, "name": "mine", **keywords})(lambda x: x)


SOURCE = """
import numpy as np
from lanekit import kind
EPS = 1e-5
def size(x):
    return np.sqrt((x * x).mean(1, keepdims=True) + EPS)
@kind(size="TxD", inputs={"x": "T,D"})
def norm(x):
    return x / size(x)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("    return x /", '    """Words."""\n    # more\n\n    return x  /', True),
        ("EPS = 1e-5", "EPS = 1e-5\nUNUSED = 1", True),
        ("x / size", "x * size", False),
        ("1e-5", "1e-6", False),
        (".mean(", ".sum(", False),
        ('"T,D"}', '"T,D"}, rtol=0.1', False),
    ],
)
def test_the_digest_follows_all_that_the_reference_computes(old, new, is_same, tmp_path):
    import runpy

    digests = set()
    for name, text in (("a.py", SOURCE), ("b.py", SOURCE.replace(old, new))):
        (tmp_path / name).write_text(text)
        runpy.run_path(str(tmp_path / name))
        digests.add(spec_of("norm_f32_3x4").digest)
    assert (len(digests) == 1) == is_same


def test_a_kernel_may_not_square_in_float16_though_the_reference_would():
    @kind(**ROWS)
    def rms(x):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)

    def half_square(x):
        return (x / np.sqrt((x * x).mean(1, keepdims=True, dtype="f4") + 1e-5)).astype("f2")

    verify("rms_f16_16x300", lambda x: rms(x.astype("f4")).astype("f2"))
    verify("rms_f16_16x300", rms)
    with pytest.raises(WrongResult, match="squares overflow float16"):
        verify("rms_f16_16x300", half_square)


def prefix_sums(x, lengths):
    return np.stack([row[:n].sum(0) for row, n in zip(x, lengths)])


def test_a_kinds_integers_are_moved_too():
    lengths = Input("B", "i32", values=lambda B, S: np.full(B, S))
    kind(size="BxS", inputs={"x": "B,S,8", "lengths": lengths}, name="prefixes")(prefix_sums)
    right, wrong = Lane("test"), Lane("test")
    right.kernel("prefixes")(lambda x, lengths: prefix_sums(x, lengths))
    wrong.kernel("prefixes")(lambda x, lengths: prefix_sums(x, np.maximum(lengths, 1)))
    verify_lane(right, "prefixes_f32_3x20")
    with pytest.raises(WrongResult, match=r"lengths holds a 0.*`assert`"):
        verify_lane(wrong, "prefixes_f32_3x20")


def test_values_may_depend_on_another_input():
    def padded(rng, B):
        return np.where(np.arange(4) < rng.integers(1, 5, (B, 1)), rng.integers(0, 9, (B, 4)), -1)

    inputs = {
        "cache": "9,4,D",
        "lengths": Input("B", "i32", values=lambda rng, table: rng.integers(1, 4 * (table >= 0).sum(1) + 1)),
        "table": Input("B,4", "i32", values=padded),
    }  # fmt: skip

    @kind(size="BxD", inputs=inputs)
    def paged_sums(cache, lengths, table):
        return prefix_sums(cache[table].reshape(len(table), 16, -1), lengths)

    seen, lane = set(), Lane("test")

    @lane.kernel("paged_sums")
    def kernel(cache, lengths, table):
        assert (lengths <= 4 * (table >= 0).sum(1)).all()
        seen.add(table.tobytes())
        return paged_sums(cache, lengths, table)

    verify_lane(lane, "paged_sums_f32_3x8")
    assert len(seen) > 3


def test_values_that_depend_on_each_other_are_refused():
    inputs = {"a": Input("N", values=lambda b: b), "b": Input("N", values=lambda a: a)}
    with pytest.raises(ValueError, match="a and b need themselves"):
        kind(size="N", inputs=inputs)
