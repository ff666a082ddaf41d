"""Large operands are judged a slice at a time, here with slices of a few rows."""

import itertools
import json
import re
import sys
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from lanekit.model.resident import FALLBACK_BYTES
from support.accelerator import accelerator
from support.checking import refusal, slice_small_operands
from support.indexed import INDEXED
from support.mutants import mutants
from support.operations import OPERATIONS, arguments, rms
from support.verdicts import verdict
from versus import Contender, WrongResult, check, compare

ROWS, WIDTH = 203, 24  # the last slice is short
pytestmark = pytest.mark.filterwarnings("ignore:(finite-only|no-subnormals|no-strides)")


@pytest.fixture(autouse=True)
def _small_slices(monkeypatch, seeded):
    slice_small_operands(monkeypatch, 400)


def softmax(x):
    return x.softmax(-1)


def places(x):
    return torch.arange(len(x))[:, None]


def x_only():
    return (randn(ROWS, WIDTH),)


def labelled():
    return randn(ROWS, WIDTH), torch.randint(WIDTH, (ROWS,))


def within_a_total(x, lengths):
    assert lengths.sum() < 16 * ROWS
    return x * lengths[:, None]


INDEPENDENT = {
    "softmax": (softmax, x_only),
    "bf16 with a shared gain": (rms, lambda: (randn(ROWS, 64).bfloat16(), randn(64).bfloat16())),
    "vector": (torch.tanh, lambda: (randn(5003),)),
    "square product": (torch.mm, lambda: (randn(67, 67), randn(67, 67))),
    "labels": (lambda x, y: F.cross_entropy(x, y, reduction="none"), labelled),
    "shared indices": (lambda x, i: x[:, i], lambda: (*x_only(), torch.randint(WIDTH, (9,)))),
    "mask": (lambda x, keep: (x * keep).cumsum(1), lambda: (*x_only(), x_only()[0] > 0)),
    "values and indices": (lambda x: tuple(x.topk(3)), x_only),
    "transposed": (softmax, lambda: (randn(WIDTH, ROWS).T,)),
    "every other column": (softmax, lambda: (randn(ROWS, 2 * WIDTH)[:, ::2],)),
    "after a ReLU": (softmax, lambda: (randn(ROWS, WIDTH).relu(),)),
    "NumPy": (np.tanh, lambda: (randn(ROWS, WIDTH).numpy(),)),
    "module": (nn.Sequential(nn.Linear(WIDTH, 9), nn.BatchNorm1d(9)).eval(), x_only),
    "in place": (lambda x: x.mul_(2) + 1, x_only, {"inplace": [0]}),
    "backward": (softmax, x_only, {"backward": True}),
}
# Each would pass for independent in some weaker experiment, or has rows that may not be repeated.
NOT_INDEPENDENT = {
    "down the rows": (lambda x: x.cumsum(0), x_only),
    "centred": (lambda x: x - x.mean(), x_only),
    "clipped only when large": (lambda x: x / (x.norm() / 1e4).clamp(min=1), x_only),
    "by its length": (lambda x: x / len(x), x_only),
    "by place, on zeros": (lambda x: x * places(x), lambda: (torch.zeros(ROWS, WIDTH),)),
    "only late rows": (lambda x: x * (places(x) < 200), x_only),
    "count of valid rows": (
        lambda x, n: x * (places(x) < n),
        lambda: (*x_only(), torch.tensor(ROWS)),
    ),
    "capacity of each group": (
        lambda x, group: x * (F.one_hot(group).cumsum(0).amax(1, keepdim=True) < 150),
        labelled,
    ),
    "by the largest index": (lambda x, i: x * i[:, None] / (1 + i.max()), labelled),
    "by a mask's mean": (
        lambda x, keep: x * keep[:, None] / (keep.float().mean() + 1),
        lambda: (*x_only(), torch.ones(ROWS, dtype=torch.bool)),
    ),
    "asserts a total": (within_a_total, labelled),
    "blocks": (softmax, lambda: (torch.block_diag(*randn(17, 4, 4)),)),
    "written for one size": (lambda x: x.view(ROWS, WIDTH).exp(), x_only),
    "triangle": (softmax, lambda: (randn(67, 67).triu(),)),
    "sorted indices": (lambda x, i: x * i[:, None], lambda: (*x_only(), places(x_only()[0])[:, 0])),
    "fixed": (torch.mul, lambda: x_only() + x_only(), {"fixed": [1]}),
}


def same(function):
    return function if isinstance(function, nn.Module) else lambda *args: function(*args)


def spoiled_in(row, reference, when=lambda x: True):
    def kernel(x, *others):
        is_due = when(x)
        y = reference(x, *others)
        first = y[0] if isinstance(y, tuple) else y
        gain = np.where(np.arange(len(x)) == row % len(x), 1.25 if is_due else 1, 1)
        gain = gain.reshape(-1, *[1] * (first.ndim - 1)).astype(np.float32)
        first = first * (torch.tensor(gain).to(first.dtype) if torch.is_tensor(first) else gain)
        return (first, *y[1:]) if isinstance(y, tuple) else first

    return kernel


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_sliced_and_every_row_counts(name):
    reference, args, keywords = (*INDEPENDENT[name], {})[:3]
    assert check(same(reference), reference, args(), seed=0, **keywords).slices >= 4
    for row in (0, 33, -1):
        assert "on the given inputs" in refusal(
            spoiled_in(row, reference), reference, args(), **keywords
        )


@pytest.mark.parametrize("name", NOT_INDEPENDENT)
def test_other_operations_are_judged_whole(name):
    reference, args, keywords = (*NOT_INDEPENDENT[name], {})[:3]
    assert not check(same(reference), reference, args(), seed=0, **keywords).slices


@pytest.mark.parametrize("row", [0, 77, 190, ROWS - 1])
@pytest.mark.parametrize("on_probes", [False, True])
def test_a_failure_names_the_row_in_the_whole_and_has_arguments_that_show_it(row, on_probes):
    kernel = spoiled_in(row, softmax, lambda x: not on_probes or x.min() < 0)
    with pytest.raises(WrongResult, match=rf"the worst at \[{row}, ") as raised:
        check(kernel, softmax, (torch.rand(ROWS, WIDTH),), seed=0)
    first, last = map(int, re.search(r"among rows (\d+) to (\d+)", str(raised.value)).groups())
    assert first <= row <= last and ("on the probe" in str(raised.value)) == on_probes
    assert " in x[" not in str(raised.value)  # a row of a slice would mean nothing to the user
    (x,) = raised.value.arguments
    assert x.shape == (ROWS, WIDTH) and not torch.allclose(kernel(x)[row], softmax(x)[row])


def test_reading_another_slice_shows_though_the_example_hides_it():
    x = torch.ones(ROWS, WIDTH)
    for distance in range(8, 20):
        assert refusal(lambda x: x[places(x)[:, 0] % distance].exp(), torch.exp, (x,))  # noqa: B023


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_a_buffer_that_gives_back_its_pages_still_shows_a_kernel_that_reads_it(
    monkeypatch, convert
):
    monkeypatch.setattr("lanekit.devices.buffers._MOST_WATCHED_ROOM", 2048)
    monkeypatch.setattr("lanekit.devices.buffers._FEW_ELEMENTS", 1024)
    args, first, discarded = (convert(randn(ROWS, WIDTH)),), [], []

    def relu(x):
        return x.clip(0)

    def on_its_first_argument(x):
        first.append(x)
        discarded.append(bool((first[0] == 0).sum() > 2000))
        return relu(first[0])

    assert check(same(relu), relu, args, seed=0).slices
    assert "in a new object" in refusal(on_its_first_argument, relu, args)
    assert any(discarded) or sys.platform != "linux"


def test_a_write_to_one_row_of_an_input_shows():
    def kernel(x):
        y = softmax(x)
        x[150, 3] = 0.5
        return y

    assert "changed its input" in refusal(kernel, softmax, x_only())


def test_a_kernel_that_groups_rows_meets_a_group_of_one():
    experts = INDEXED["experts"]
    args = experts.arguments(0)
    assert check(experts.kernel, experts.reference, args, seed=0, **experts.keywords).slices
    for bug in experts.bugs:
        kernel = lambda *args: experts.kernel(*args, bug=bug)  # noqa: B023, E731
        assert refusal(kernel, experts.reference, args, **experts.keywords)


def test_probes_have_more_distinct_indices_than_a_slice_has_rows():
    def with_a_small_table(x, ids, gains):
        distinct, places = ids.unique(return_inverse=True)
        return x * gains[distinct[places.clamp(max=63)]]

    args = *x_only(), torch.randint(40, (ROWS,)), randn(300, 1)
    assert "for each slice" in refusal(with_a_small_table, lambda x, i, g: x * g[i], args)


def test_a_slice_of_small_values_is_held_to_the_bounds_of_the_whole():
    def kernel(x):
        return x.clamp(min=0) + (1 + (-x.abs()).exp()).log()

    x = randn(ROWS, WIDTH) + torch.linspace(-30, 3, ROWS)[:, None]
    assert check(kernel, F.softplus, (x,), seed=0).slices


def test_a_race_in_one_row_shows_and_sums_in_another_order_do_not(monkeypatch):
    monkeypatch.undo()
    slice_small_operands(monkeypatch, 400)
    calls = itertools.count()

    def unsteady(x):
        return (x.flip(1) if next(calls) % 2 else x).sum(1)

    assert check(unsteady, lambda x: x.sum(1), x_only(), seed=0).slices
    calls = itertools.count()
    racy = spoiled_in(120, softmax, lambda x: next(calls) == 60)
    assert "on repeating the call" in refusal(racy, softmax, x_only())


def test_limits_are_found_as_in_a_whole_check(monkeypatch):
    def kernel(x):
        return x.as_strided(x.shape, (WIDTH, 1)).nan_to_num().exp()

    args = x_only()
    flags = verdict(kernel, torch.exp, args)[3]
    slice_small_operands(monkeypatch, 1 << 21)
    assert flags == verdict(kernel, torch.exp, args)[3] == ["finite-only", "no-strides"]


def test_compare_gives_the_errors_and_the_loss_of_a_whole_check(monkeypatch, time, tmp_path):
    args, numbers = x_only(), itertools.count()

    def figures():
        rounded = Contender(
            time.costing(1, lambda x: x.float().exp()),
            prepare=lambda x: x.bfloat16(),
            reference=lambda x: x.float().exp(),
        )
        prepared = Contender(time.costing(1, torch.exp), prepare=lambda x: x.clone())
        contenders = {"plain": time.costing(1, torch.exp), "rounded": rounded, "copy": prepared}
        result = compare(contenders, args, reference=torch.exp, seed=0)
        assert [result[name].status for name in contenders] == ["ok"] * 3
        result.save(path := tmp_path / f"{next(numbers)}.jsonl")
        row = next(row for row in map(json.loads, path.open()) if "rms_error" in row)
        return row.get("slices"), (result["rounded"].loss, row["rms_error"], row["max_abs_error"])

    slices, sliced = figures()
    slice_small_operands(monkeypatch, 1 << 21)
    assert slices and figures() == (None, pytest.approx(sliced, rel=1e-6))


def test_jax_arrays_are_sliced_too():
    jax = pytest.importorskip("jax")
    args = (jax.numpy.asarray(x_only()[0].numpy()),)
    assert check(jax.jit(jax.numpy.tanh), jax.numpy.tanh, args, seed=0).slices
    assert refusal(lambda x: jax.numpy.tanh(x).at[99].mul(1.01), jax.numpy.tanh, args)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "transposed" else pytest.mark.full)
        for name in INDEPENDENT
        if name not in ("NumPy", "module")
    ],
)
def test_slices_stay_on_an_accelerator(name):
    reference, args, keywords = (*INDEPENDENT[name], {})[:3]
    FALLBACK_BYTES.clear()
    with accelerator(least_resident=2):
        assert check(same(reference), reference, args(), seed=0, **keywords).slices
        assert refusal(spoiled_in(33, reference), reference, args(), **keywords)
    assert not FALLBACK_BYTES


@pytest.mark.parametrize(
    ("function", "shape"),
    [(np.tanh, (1024, 1024)), (np.tanh, (1 << 20,)), (lambda x: x.sum(1), (1024, 2048))],
)
def test_the_peak_is_at_most_three_and_a_half_times_the_operands(monkeypatch, function, shape):
    """The arguments count too. The room beside other strides is never touched, and does not."""
    slice_small_operands(monkeypatch, 1 << 13)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    check(same(function), function, (x[:8],))  # which imports the rest
    monkeypatch.setattr("lanekit.devices.buffers.StridedCopy._another", without_room)
    tracemalloc.start()
    try:
        assert check(same(function), function, (x,), seed=0).slices
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.nbytes + peak <= 3.5 * (x.nbytes + function(x).nbytes)


def without_room(copy, steps, room):
    return type(copy)(copy._given, steps)


@pytest.mark.full
@pytest.mark.parametrize("name", ["swiglu", "add and rmsnorm", "masked mean", "int8 quantisation"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_slices_refuse_the_mutants_that_a_whole_check_refuses(monkeypatch, name, dtype):
    operation = OPERATIONS[name]
    args = arguments(operation, dtype, 0)

    def verdicts(elements):
        slice_small_operands(monkeypatch, elements)
        kernels = (operation.other, *mutants(operation, args).values())
        return [verdict(x, operation.steps, args, **operation.keywords)[0] for x in kernels]

    assert verdicts(1) == verdicts(1 << 21)
    slice_small_operands(monkeypatch, 1)
    assert check(operation.other, operation.steps, args, seed=0, **operation.keywords).slices
