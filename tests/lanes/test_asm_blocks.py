"""The shipped kernels on made-up caches, so that small sizes take the paths of large ones."""

import ctypes
import mmap
import platform
import random

import numpy as np
import pytest

import asmlane
from lanekit import Unavailable, encode
from lanekit.authoring.lane import definition_of
from lanekit.devices.asm import shipped
from support.in_process import verify_lane

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


@pytest.fixture(params=["avx512", "avx2"])
def isa(request):
    try:
        device(request.param, 1)
    except Unavailable as error:
        pytest.skip(str(error))
    return request.param


def device(isa, threads):
    argv = ["--isa", isa, "--threads", str(threads)]
    return definition_of(asmlane.lane).configure(argv).open_device()


def pretend(monkeypatch, l1, l2, last_level):
    monkeypatch.setattr(shipped, "inner_cache_bytes", lambda: (l1, l2))
    monkeypatch.setattr(shipped, "last_level_cache", lambda: ("", last_level))


def fenced(array):
    """A copy that ends at a page which may not even be read."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("caches", [(1 << 11, 1 << 15, 1 << 24), (1 << 15, 1 << 19, 1 << 25)])
def test_products_of_integers_are_exact_and_stay_in_bounds(isa, threads, caches, monkeypatch):
    pretend(monkeypatch, *caches)
    opened, sizes, values = device(isa, threads), random.Random(threads), np.random.default_rng(0)
    for dtype in ["f32", "f32", "bf16"] * 40:
        m, k, n = (int(2 ** sizes.uniform(0, most)) for most in (9, 9, 11))
        a, b = (values.integers(-3, 4, shape).astype(np.float32) for shape in ((m, k), (k, n)))
        a, b, expected = (encode(x, dtype) for x in (a, b, a @ b))
        buffers = [fenced(x) for x in (a, b, np.full_like(expected, 77))]
        opened.routine("matmul", dtype, (m, k, n)).bind(buffers)()
        assert np.array_equal(buffers[2], expected), (dtype, m, k, n)


@pytest.mark.parametrize(
    "name",
    [
        *(f"{kind}_f32_40003" for kind in ("copy", "scan", "gelu", "gelutanh")),
        *(f"{kind}_f32_205x80" for kind in ("layernorm", "rmsnorm", "stencil5")),
        *(f"softmax_f32_{rows}x80" for rows in (205, 206, 207)),  # a task has 205 rows
    ],
)
@pytest.mark.parametrize("threads", "12")
def test_results_that_stream_past_the_caches_pass(isa, threads, name, monkeypatch):
    pretend(monkeypatch, 1 << 11, 1 << 12, 1 << 13)
    argv = ["--isa", isa, "--threads", threads]
    assert verify_lane(asmlane.lane, name, argv=argv)["nan_count"] == 0
