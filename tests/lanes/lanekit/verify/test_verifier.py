"""The checks around a kernel, and what rows say of them."""

import numpy as np
import pytest

from lanekit import Kernel, Lane
from lanekit.model.errors import WrongResult
from support.in_process import verify, verify_lane
from support.right_kernels import softmax


def test_error_figures_are_those_of_numpy():
    seen = []

    def kernel(a, b):
        seen.append((a.astype(float) @ b.astype(float), a @ b))
        return seen[-1][1].copy()

    fields = verify("matmul_f32_300x40x300", kernel)
    expected, got = (x.reshape(-1) for x in seen[0])
    error = np.abs(got - expected)
    assert fields["nan_count"] == 0
    assert 1 - fields["pearson"] == pytest.approx(1 - np.corrcoef(got, expected)[0, 1], abs=1e-13)
    assert [
        fields[f"{name}_error"] for name in ("max_abs", "mean_abs", "rms", "rel_l2")
    ] == pytest.approx(
        [
            error.max(),
            error.mean(),
            np.sqrt((error**2).mean()),
            np.linalg.norm(error) / np.linalg.norm(expected),
        ]
    )


def test_a_failure_says_where_and_by_how_much_and_has_no_time():
    def kernel(x):
        y = softmax(x)
        y[3, 5] += 0.25
        return y

    with pytest.raises(
        WrongResult, match=r"1 of 80 .* at \[3, 5\].* off by 0.25 .* --seed 7"
    ) as failure:
        verify("softmax_f32_8x10", kernel, seed=7)
    assert failure.value.fields["max_abs_error"] == pytest.approx(0.25)
    assert not [name for name in failure.value.fields if name.endswith("_ns")]


def test_a_scaled_result_fails_though_its_correlation_is_perfect():
    with pytest.raises(WrongResult) as failure:
        verify("softmax_f32_8x10", lambda x: 2 * softmax(x))
    assert failure.value.fields["pearson"] == pytest.approx(1)


def test_the_seed_repeats_the_probes_in_the_same_buffers():
    def inputs_seen(seed):
        seen = []
        verify(
            "reduce_f32_99", lambda x: seen.append((x.ctypes.data, x.tobytes())) or x.sum(), seed
        )
        assert len({address for address, _ in seen}) == 1
        return [data for _, data in seen]

    assert inputs_seen(1) == inputs_seen(1) != inputs_seen(2)


def test_a_kernel_that_accumulates_into_its_output_fails():
    assert verify("scan_f32_9", lambda x, out: x.cumsum(out=out), out=True)["output"] == "reused"
    with pytest.raises(WrongResult, match="got nan"):
        verify("scan_f32_9", lambda x, out: np.add(out, x.cumsum(), out=out), out=True)


def test_a_lazy_object_is_no_output():
    class Lazy:
        def __array__(self, *_, **__):
            raise AssertionError("work outside the timed call")

    with pytest.raises(TypeError, match="returned Lazy"):
        verify("scan_f32_9", lambda x: Lazy())


def test_layouts_transpose_and_pad_inputs_and_output():
    layout = {
        "a": lambda a: np.pad(a, ((0, 3), (0, 0))),
        "b": np.transpose,
        "out": lambda c: np.pad(c, ((0, 3), (0, 0))).T,
    }
    fields = verify("matmul_f32_5x6x7", lambda a, bt: bt @ a.T, layout=layout)
    assert fields["laid_out"] == ["a", "b", "out"]


@pytest.mark.parametrize("arrange", [np.cumsum, lambda x: x * 1.0])
def test_a_layout_cannot_compute_the_answer(arrange):
    with pytest.raises(ValueError, match="may only move"):
        verify("scan_f32_9", lambda x: x.copy(), layout={"x": arrange})


def test_a_layout_cannot_hide_output_cells():
    with pytest.raises(WrongResult, match=r"at \[8\]: got nan"):
        verify("scan_f32_9", lambda x: x.cumsum()[:-1], layout={"out": lambda y: y[:-1]})


def test_set_up_gets_sizes_and_options_and_makes_constants():
    lane = Lane("test")
    lane.option("--tile", type=int)

    @lane.setup("reduce")
    def reduce(job):
        ones = job.constant(np.ones(job.dims))
        return Kernel(lambda x: x @ ones, name=f"dot {job.options.tile}")

    assert verify_lane(lane, "reduce_f32_1k", argv=["--tile", "4"])["kernel"] == "dot 4"


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: x, "shares the input's memory"),
        (lambda x: x + np.float32(0), "elements are wrong"),
        (lambda x: np.where(np.abs(x) < 2.0**-126, x * 0, x), "elements are wrong"),
        (lambda x: np.nextafter(x, np.float32(9)), "elements are wrong"),
    ],
)
def test_a_copy_is_checked_bit_for_bit(kernel, cause):
    assert verify("copy_f32_9999", np.copy)["max_abs_error"] == 0
    with pytest.raises(WrongResult, match=cause):
        verify("copy_f32_9999", kernel)


@pytest.mark.parametrize("tier", ["bf8", "lofi", "bf4"])
@pytest.mark.parametrize(
    "name", ["matmul_f32_40", "softmax_f32_9x40", "attention_f32_40x8", "reduce_f32_99"]
)
def test_zeros_fail_even_the_coarsest_tiers(name, tier):
    shape = {"matmul": (40, 40), "softmax": (9, 40), "attention": (40, 8), "reduce": ()}[
        name.split("_")[0]
    ]
    with pytest.raises(WrongResult):
        verify(name, lambda *_: np.zeros(shape, np.float32), math=tier)


def test_a_softmax_that_refuses_masks_keeps_its_time_with_a_flag():
    fields = verify("softmax_f32_8x64", lambda x: softmax(np.asarray_chkfinite(x)), calls=3)
    (flag,) = fields["flags"]
    assert flag["name"] == "no-masks" and "raised ValueError" in flag["cause"]
