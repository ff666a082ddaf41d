"""On an accelerator, a check leaves large arrays there, and concludes as it does on the host."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from lanekit.model.resident import FALLBACK_BYTES
from support.accelerator import accelerator, is_on_gpu
from support.checking import spare_repeats
from support.indexed import INDEXED
from support.mutants import mutants, on_floats
from support.operations import OPERATIONS, arguments, rms
from support.quantised.table import SCHEMES
from support.verdicts import verdict
from versus import WrongResult, check, compare

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
QUICK = [("log-softmax", "f16"), ("nearest code", "bf16"), ("cross-entropy backward", "f32")]
full = pytest.mark.full


@pytest.fixture(autouse=True)
def _no_fallbacks(monkeypatch):
    """If this fails, add the function that it names to devices/torch/numpy_functions.py."""
    spare_repeats(monkeypatch)
    FALLBACK_BYTES.clear()
    yield
    assert not FALLBACK_BYTES


def on_both(make, **keywords):
    """`make` gives a kernel, its reference and their arguments. Return whether it passes."""
    torch.manual_seed(0)
    on_the_host = verdict(*make(), **keywords)
    with accelerator(least_resident=2) as gpu:
        torch.manual_seed(0)
        assert verdict(*make(), **keywords) == on_the_host
    assert gpu.downloaded
    return on_the_host[0]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=() if (name, dtype) in QUICK else full)
        for name in OPERATIONS
        for dtype in DTYPES
    ],
)
def test_operations_and_their_mutants(name, dtype):
    operation = OPERATIONS[name]

    def passes(kernel):
        def make():
            return kernel, operation.steps, arguments(operation, DTYPES[dtype], 0)

        return on_both(make, **operation.keywords)

    assert passes(operation.other) or dtype == "f16"  # where a sum may overflow
    wrong = [*mutants(operation, arguments(operation, DTYPES[dtype], 0)).values()]
    assert not all([passes(kernel) for kernel in (wrong[0], wrong[len(wrong) // 2], wrong[-1])])  # noqa: C419


@full
@pytest.mark.parametrize("name", [name for name in INDEXED if INDEXED[name].convert is torch.clone])
def test_kernels_with_indices(name):
    indexed = INDEXED[name]

    def passes(**bug):
        def make():
            return (
                lambda *args: indexed.kernel(*args, **bug),
                indexed.reference,
                indexed.arguments(0),
            )

        return on_both(make, **indexed.keywords)

    passes()
    assert not all([passes(bug=bug) for bug in indexed.bugs[:2]])  # noqa: C419


@pytest.mark.parametrize("backward", [False, pytest.param(True, marks=full)])
@pytest.mark.parametrize("eps", [1e-5, 1e-2])
def test_a_module_that_updates_its_statistics(eps, backward):
    def make():
        kernel, reference = (
            nn.Sequential(nn.Linear(9, 7), nn.BatchNorm1d(7, e)) for e in (eps, 1e-5)
        )
        kernel.load_state_dict(reference.state_dict())
        return kernel, reference, (randn(33, 9),)

    assert on_both(make, backward=backward) == (eps == 1e-5)


def of_unit_rows(x):
    assert torch.allclose(x.norm(dim=-1), torch.ones(()).to(x), atol=1e-5)
    return x.exp()


def of_a_permutation(x):
    assert torch.equal(x.sort().values, torch.arange(8.0).to(x).expand_as(x))
    return x.exp()


def last_of_ties(x):
    return x.shape[1] - 1 - x.flip(1).argmax(1)


# A reference, its arguments, and keywords. Each needs moves or bounds that the others do not.
ODD = {
    "sorted": (
        lambda t, x: t[torch.bucketize(x, t[:-1])],
        lambda: (randn(40).sort()[0], randn(9, 9)),
    ),
    "falling": (lambda t, x: t.diff() * x, lambda: (-randn(40).sort()[0], randn(39))),
    "diagonal": (torch.mm, lambda: (torch.eye(9) * 2, randn(9, 9))),
    "symmetric": (torch.linalg.inv, lambda: (torch.eye(9) + 0.1,)),
    "shares": (lambda p: p.cumsum(1), lambda: (randn(5, 40).softmax(1),)),
    "float mask": (torch.mul, lambda: (randn(5, 40), (randn(5, 40) > 0).float())),
    "one-hot": (torch.mul, lambda: (randn(9, 9), torch.eye(9).roll(1, 0))),
    "unit rows": (of_unit_rows, lambda: (F.normalize(randn(9, 9)),)),
    "permutation": (of_a_permutation, lambda: (randn(9, 8).argsort().float(),)),
    "epsilon": (lambda x, e: x + 1e-9 * e, lambda: (randn(9, 9), randn(9))),
    "scalar": (torch.mul, lambda: (randn(9, 9), randn(()))),
    "unread": (lambda x: x[:, :5].exp(), lambda: (randn(9, 9),)),
    "booleans": (lambda x, y: (x > y, x - y), lambda: (randn(9, 9), randn(9, 9))),
    "strides": (torch.add, lambda: (randn(9, 7).T, randn(9).expand(7, 9))),
    "float64": (torch.exp, lambda: (randn(9, 9).double(),)),
    "complex": (lambda x: (torch.fft.fft(x), x.exp()), lambda: (randn(9, 8),)),
    "in place": (lambda x, y: x.add_(y) * 1, lambda: (randn(9, 9), randn(9)), {"inplace": [0]}),
    "tf32": (torch.mm, lambda: (randn(9, 300), randn(300, 9)), {"math": "tf32"}),
}


@full
@pytest.mark.parametrize("name", ODD)
def test_values_with_a_structure(name):
    reference, args, keywords = (*ODD[name], {})[:3]

    def passes(kernel):
        return on_both(lambda: (kernel, reference, args()), **keywords)

    assert passes(lambda *args: reference(*args))
    assert not passes(lambda *args: on_floats(reference(*args), lambda y: y * 1.1))


def test_a_tie_may_go_either_way():
    assert on_both(lambda: (last_of_ties, lambda x: x.argmax(1), (randn(9, 9),)))


def past_the_end(x):
    x.as_strided((x.numel() + 1,), (1,))[-1] = 0
    return x * 2


def in_a_gap(x):
    x.as_strided((2,), (1,))[1] = 0
    return x * 2


@pytest.mark.parametrize(
    ("kernel", "step", "fault"),
    [
        (lambda x: x.mul_(2).clone(), 1, "changed its input"),
        (past_the_end, 1, "up to 4 bytes past its end"),
        (in_a_gap, 2, "in the gaps between its strides"),
        (
            lambda x: x * 2 + 0 * x.as_strided(x.shape, (1,), x.storage_offset() + 1),
            1,
            "read out of",
        ),
    ],
)
def test_inputs_and_their_surroundings_are_watched(kernel, step, fault):
    with accelerator(least_resident=2), pytest.raises(WrongResult, match=fault) as raised:
        check(kernel, lambda x: x * 2, (randn(64)[::step],), seed=0)
    assert is_on_gpu(raised.value.arguments[0])
    FALLBACK_BYTES.clear()  # a spoiled guard region is downloaded, to say where


def test_a_race_shows_and_a_sum_in_another_order_does_not(monkeypatch):
    monkeypatch.undo()

    def kernel(x, order=False, wrong_on=None):
        calls.append(None)
        terms = x.flip(1) if order and len(calls) % 2 else x
        return terms.sum(1) + (len(calls) == wrong_on)

    with accelerator(least_resident=2):
        args, calls = (randn(8, 64),), []
        assert check(lambda x: kernel(x, order=True), lambda x: x.sum(1), args, seed=0).probes
        last, calls = len(calls), []
        with pytest.raises(WrongResult, match="on repeating the call"):
            check(lambda x: kernel(x, wrong_on=min(last - 5, 40)), lambda x: x.sum(1), args, seed=0)


def test_compare_judges_each_contender_there(time):
    contenders = {"right": time.costing(1, torch.tanh), "wrong": time.costing(1, torch.sigmoid)}
    with accelerator(least_resident=2):
        result = compare(contenders, (randn(16, 64),), seed=0)
    assert [result[name].status for name in contenders] == ["ok", "failed"]


def downloaded(rows, free_bytes=80 << 30, **keywords):
    """The share of its arguments and result that a check downloads, and the check's notes."""
    with accelerator() as gpu:
        gpu.free_bytes = free_bytes
        x, gain = randn(rows, 4096), torch.rand(4096) + 0.5
        checked = check(lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), rms, (x, gain), **keywords)
    return gpu.downloaded.total() / (2 * x.nbytes), checked.notes


@pytest.mark.parametrize(
    ("rows", "backward"),
    [(256, False), pytest.param(512, True, marks=full), pytest.param(8192, False, marks=full)],
)
def test_under_one_percent_comes_back(rows, backward):
    """The last has 256 MB of operands."""
    share, notes = downloaded(rows, backward=backward, seed=0)
    assert share < 0.01 and not notes


def test_the_host_takes_over_and_says_so_if_there_is_no_room():
    share, notes = downloaded(16, free_bytes=50 * 16 * 4096, seed=0)
    assert share > 25 and "judged on the host" in notes[0]


def test_the_host_takes_over_for_a_reference_in_numpy():
    with accelerator(least_resident=2):

        def reference(x):
            if not isinstance(x, np.ndarray):
                raise TypeError("as NumPy does for a tensor on a GPU")
            return np.tanh(x)

        assert verdict(torch.tanh, reference, (randn(8, 64),))[0]


@full
@pytest.mark.parametrize(
    "title",
    [
        "fp8 in blocks, bf16",
        "W4A16, bf16",
        "int8 inside, f32",
        "swiglu to fp8, bf16",
        "to MXFP4, f32",
    ],
)
def test_quantised_operands_and_results(title):
    scheme = SCHEMES[title]

    def passes(kernel):
        return on_both(lambda: (kernel, scheme.reference, scheme.make(4, 130, 8)))

    assert passes(lambda *args: scheme.reference(*args))
    assert not any(map(passes, scheme.wrong.values()))
