"""Failures that are not about the values end a check. The messages are made up from the sources."""

import itertools

import numpy as np
import pytest

import versus
from lanekit.judge.automatic.oracle import AutomaticOracle
from lanekit.model.errors import DeviceLost, not_measured
from lanekit.model.fatal import asks_beyond_any_machine, is_fatal, is_out_of_memory
from support import programs
from support.problems import FORWARD, write_problem, write_solution

X = np.random.default_rng(0).standard_normal((4, 16)).astype(np.float32)
NO_MEMORY = [
    "CUDA out of memory. Tried to allocate 2.00 GiB",
    "MPS backend out of memory (MPS allocated: 9.00 GB)",
    "Invalid buffer size: 20.00 GB",
    "RESOURCE_EXHAUSTED: Failed to allocate request for 4.00GiB",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "std::bad_alloc",
]
LOST = [
    "CUDA error: device-side assert triggered",
    "CUDA error: an illegal memory access was encountered",
    "INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA error: unspecified launch failure",
]


def failing(error, when):
    def double(x):
        if when(x):
            raise error
        return x * 2

    return double


def is_probe(x):
    return not np.allclose(x, X)


def double(x):
    return x * 2


@pytest.mark.parametrize("message", NO_MEMORY)
def test_each_frameworks_words_for_it_are_known(message):
    assert is_out_of_memory(RuntimeError(message))


def test_torchs_own_errors_are_known():
    torch = pytest.importorskip("torch")
    with pytest.raises(RuntimeError) as raised:
        torch.empty(1 << 60, dtype=torch.uint8)
    assert is_out_of_memory(raised.value)
    assert is_out_of_memory(torch.OutOfMemoryError())


@pytest.mark.parametrize(
    "message", ["index out of range in self", "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED"]
)
def test_a_refusal_is_not_fatal(message):
    assert not is_fatal(RuntimeError(message))


def test_no_run_of_the_reference_may_run_out_of_memory_unnoticed():
    calls = itertools.count()
    versus.check(double, failing(None, lambda _: next(calls) < 0), (X,), seed=0)
    for fails in range(0, next(calls), 3):
        calls = itertools.count()
        reference = failing(MemoryError(), lambda _, n=fails, calls=calls: next(calls) == n)
        with pytest.raises(MemoryError, match=r"reference ran out of memory.*Use smaller") as got:
            versus.check(double, reference, (X,), seed=0)
    assert not_measured(got.value).fields == {"at_fault": "memory"}


@pytest.mark.parametrize("message", LOST)
def test_a_lost_device_ends_the_check(message):
    with pytest.raises(DeviceLost, match="Start a new process"):
        versus.check(double, failing(RuntimeError(message), is_probe), (X,))


def test_a_kernel_that_kills_the_device_is_wrong():
    with pytest.raises(versus.WrongResult, match=r"on the probe with .* illegal memory access"):
        versus.check(failing(RuntimeError(LOST[1]), is_probe), double, (X,))


@pytest.mark.parametrize("in_prepare", [False, True])
def test_a_probe_that_a_kernel_may_refuse_does_not_excuse_it(in_prepare):
    function = failing(MemoryError("no room"), lambda x: np.isnan(x).any())
    kernel = versus.Contender(np.copy, prepare=function) if in_prepare else function
    with pytest.raises(Exception, match="no room") as raised:
        versus.check(kernel, double, (X,))
    assert not isinstance(raised.value, versus.WrongResult)
    assert "at_fault" not in not_measured(raised.value).fields


def test_the_judges_own_memory_is_not_the_kernels(monkeypatch):
    monkeypatch.setattr(AutomaticOracle, "judge", lambda *_: np.empty(1 << 60, np.uint8))
    with pytest.raises(MemoryError, match="the check ran out of memory"):
        versus.check(double, double, (X,))


def test_compare_blames_no_contender():
    reference = failing(RuntimeError(NO_MEMORY[0]), is_probe)
    with pytest.raises(MemoryError, match="the reference ran out of memory"):
        versus.compare({"a": double, "b": lambda x: x + x}, args=(X,), reference=reference)


def test_a_retry_in_the_callers_handler_may_still_drop_probes():
    try:
        raise MemoryError
    except MemoryError:
        reference = failing(ValueError("too large"), lambda x: np.abs(x).max() > 100)
        assert versus.check(double, reference, (X,)).probes


def test_a_refusal_may_speak_of_allocating():
    refusal = ValueError("cannot allocate a negative load to an expert")
    assert versus.check(double, failing(refusal, lambda x: (x < 0).any()), (abs(X),), seed=0).probes
    assert is_out_of_memory(ValueError(NO_MEMORY[3]))


@pytest.mark.parametrize("hides", [False, True])
def test_a_reference_cannot_hide_it_behind_another_error(hides):
    def relu(x):
        try:
            np.empty((x < 0).any() << 50, np.uint8)
        except MemoryError:
            if hides:
                raise ValueError("forward failed") from None
            raise ValueError("forward failed")  # noqa: B904
        return np.maximum(x, 0)

    with pytest.raises(MemoryError, match=r"1.00 PiB.* on the probe with random values.*`fixed`"):
        versus.check(np.copy, relu, (abs(X),), seed=0)


@pytest.mark.parametrize(
    ("message", "is_beyond"),
    [
        ("can't allocate memory: you tried to allocate 9600000000000000 bytes", True),
        ("CUDA out of memory. Tried to allocate 8940696.72 GiB", True),
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", True),
        ("RESOURCE_EXHAUSTED: Out of memory allocating 9600000000000000 bytes.", True),
        ("CUDA out of memory. Tried to allocate 900.00 GiB", False),
        *((message, False) for message in NO_MEMORY),
    ],
)
def test_the_size_that_was_asked_for_is_read(message, is_beyond):
    assert asks_beyond_any_machine(RuntimeError(message)) == is_beyond


def test_values_that_ask_for_what_no_machine_has_are_outside_the_domain():
    def reference(x):
        np.empty((np.abs(x).max() > 1000) << 50, np.uint8)
        return x * 2

    assert versus.check(double, reference, (X,), seed=0).probes
    with pytest.raises(versus.WrongResult):
        versus.check(lambda x: np.clip(x, -abs(X).max(), abs(X).max()) * 2, reference, (X,), seed=0)


def test_no_search_goes_on_to_the_largest_values_that_fit_in_memory():
    def reference(x):
        if (asked := 8 * float(np.nan_to_num(np.abs(x), posinf=0).max())) > 1e10:  # as bincount
            raise MemoryError(f"Unable to allocate {asked:.0f} bytes")
        return x * 2

    assert versus.check(double, reference, (X,), seed=0).probes


def test_large_values_do_not_excuse_a_shortage():
    reference = failing(RuntimeError(NO_MEMORY[0]), lambda x: np.abs(x).max() > 1000)
    with pytest.raises(MemoryError, match=r"on the probe with .*`fixed`"):
        versus.check(double, reference, (X,), seed=0)


@pytest.mark.parametrize("x", [X, np.arange(64)], ids=["floats", "integers"])
def test_a_reference_that_refuses_every_probe_verifies_nothing(x):
    reference = failing(ValueError("no"), lambda given: not np.array_equal(given, x))
    with pytest.raises(versus.BadReference, match=r"verifie[sd]"):
        versus.check(lambda _: x * 2, reference, (x,))


@pytest.mark.full
def test_a_batch_does_not_count_it_against_the_solution():
    greedy = "if x.dtype == torch.float64:\n    torch.empty(1 << 60, dtype=torch.uint8)"
    write_problem("p/1_right.py"), write_problem("p/2_large.py", forward=f"{greedy}\n{FORWARD}")
    write_solution("s/1_right.py"), write_solution("s/2_large.py")
    checked = programs.versus("check", "s", "-w", "p")
    said = " ".join(checked.out.split())
    assert checked.status == 3 and "the reference ran out of memory" in said, said
    assert "right on 1 of 1" in said and "Not counted" in said, said
