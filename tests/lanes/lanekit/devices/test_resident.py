"""A resident tensor gives what a NumPy array gives, with or without a download."""

import numpy as np
import pytest
import torch

from lanekit.devices.arrays import UsersArrays, values_of
from lanekit.host.memo import digest_of
from lanekit.judge.automatic.noise import with_noise
from lanekit.model.dtypes import encode, round_to, same_bits
from lanekit.model.resident import FALLBACK_BYTES, as_array, is_resident, on_host
from support.accelerator import accelerator

ROWS, MASK = np.arange(6.0), np.arange(24).reshape(4, 6) % 3 == 0
LABELS = np.array([[0], [-1], [2], [5]])
# Each is run with `x`, and then both `x` and `y` are compared.
ON_THE_DEVICE = """
y = x * 2.5, x * np.float64(2.5), ROWS * x, 1 - x, x / 3, -x, x**2, abs(x), 0.7 * (x != 0)
y = np.sign(x), np.copysign(1e30, x), np.maximum(x, 0), np.minimum(ROWS, x), np.frexp(x[2:])
y = x < 0.1, x == x, ~(x > ROWS) & MASK | np.signbit(x), np.isinf(x), np.isfinite(x) ^ True
y = np.subtract(x, x[2], dtype=np.float64), np.sqrt(x), np.sin(x), np.round(x * 4), np.square(x)
y = x.max(), x[1:].min(), x.max(1, keepdims=True), x[:0].max(initial=0), x[2:].min(initial=-9)
y = x.max(initial=0, where=np.isfinite(x)), x.max(initial=-1, where=x > np.inf), x.argmax()
y = x.sum(-1, dtype=np.float64), x[2:].mean(), (x != 0).sum(-1), np.mean(x > 0), np.median(x[2:])
y = x.any(), np.all(x > 0), (x > 0).any(1), np.count_nonzero(x), np.flatnonzero(x), np.median(x)
y = np.linalg.norm(x[2:]), np.linalg.norm(x, axis=-1, keepdims=True), np.sort(x)
y = np.einsum("ij,ij->i", x, x, dtype=np.float64), np.nan_to_num(x), np.nan_to_num(x, posinf=0)
y = np.where(x, x, 0), np.where(MASK, ROWS, x), np.where(x > 0, 1, -1.0), np.clip(x, -1, None)
y = np.isclose(x, x + 1e-3, 1e-9, 1e-2), np.allclose(x, x), np.allclose(x, x, equal_nan=True)
y = np.array_equal(x, x), np.array_equal(x, x, equal_nan=True), np.array_equal(x, ROWS)
y = np.roll(x, 1, (-2, -1)), np.roll(x, 2, -1), np.roll(x, 5), x.take(np.arange(6) - 1, 1)
y = np.concatenate([np.zeros(0, bool), np.isnan(x).reshape(-1)]), x.diagonal(0, -2, -1)
y = np.full_like(x, 0.1), np.zeros_like(x), np.zeros((2, 1), like=x), as_array(x, np.float64)
y = x[1, 2], x.flat[-1], x[MASK], x[x > 0], x[[0, -1]], x[np.array([1, 0], np.uint8)], x[:, None]
y = x[2].tolist(), list(x[2]), len(x), float(x[..., 2, 0]), np.take_along_axis(x, LABELS, -1)
x *= ROWS; x[1:] = x[:-1]; x[[0, 0, -1]] *= 0.75; x.swapaxes(0, 1)[::5] += 1
last = x[2][..., -1]; last += 3 * (last != 0); x.swapaxes(0, 1).flat[1] = 7; x.flat[-1] = -np.inf
np.abs(x[..., -1, :], out=x[..., -1, :]); np.multiply(x, 0.5, out=x, where=MASK)
np.copyto(x, ROWS, where=x < 0); np.clip(x, 0.5, 4, out=x); np.moveaxis(x, 1, 0)[0] = 0.1
x[MASK[:, 0], 2:4] = 5; np.put_along_axis(x, LABELS, 9, -1); x.reshape(-1)[[0, 5]] = 1, 2
y = x.copy(); y[0] = 1; x.astype(x.dtype)[1] = 1; x.astype(x.dtype, copy=False)[2] = 1
"""
BY_DOWNLOAD = """
y = np.cumsum(x, 1), np.maximum.accumulate(x), np.hypot(x, 2), x.std(), np.unique(x)
y = x[None][0, :, [0, 1]], np.sort(x, axis=None), x.sum(where=MASK), ROWS[x[2] > 0]
x[::-1][0] = 3; np.flip(x, 1)[:, :2] *= 2; x.T[1] = 4; x.ravel()[7] = 5
view = x[:, ::-1]; x[2] = ROWS; y = view.copy(); view[3, 1:] += x[2, 1:]
np.fill_diagonal(x, 2); x[2].sort(); np.cumsum(x[3], out=x[3]); np.add.at(x, (1, [1, 1]), 1)
np.hypot(x, 2, out=x); y = np.ones((4, 6)); y *= x; np.put(x, [1], [8])
"""


@pytest.fixture
def gpu():
    FALLBACK_BYTES.clear()
    with accelerator(least_resident=2) as made_up, np.errstate(all="ignore"):
        yield made_up


def resident(host):
    values = values_of(torch.tensor(host), may_stay=True)
    assert is_resident(values)
    return values


def after(code, x):
    names = {**globals(), "as_array": as_array, "x": x, "y": ()}
    exec(code, names)
    return [x, *(names["y"] if isinstance(names["y"], tuple) else [names["y"]])]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("code", (ON_THE_DEVICE + BY_DOWNLOAD.lstrip()).strip().splitlines())
def test_it_does_as_numpy_does(code, dtype, gpu):
    host = np.random.default_rng(0).standard_normal((4, 6)).astype(dtype)
    host[0, :3], host[1, :3] = (np.nan, 0, -0.0), (np.inf, 0.1, -np.inf)
    results = after(code, resident(host))
    assert bool(FALLBACK_BYTES) == (code in BY_DOWNLOAD), FALLBACK_BYTES
    for number, (got, expected) in enumerate(zip(results, after(code, host), strict=True)):
        assert np.isscalar(got) == np.isscalar(expected), number
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), number
        assert np.allclose(got, expected, 4 * np.finfo(dtype).eps, 0, equal_nan=True), number


def test_a_real_fault_raises_numpys_error(gpu):
    with pytest.raises(ValueError, match="could not be broadcast"):
        resident(ROWS) + np.ones(5)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_rounding_gives_the_hosts_bits(dtype, gpu):
    host = np.random.default_rng(0).integers(0, 2**32, 1 << 16, np.uint32).view(np.float32)
    host[:4] = np.inf, -np.inf, 1 + 2.0**-8, 1 + 3 * 2.0**-8
    rounded = round_to(resident(host), dtype)
    assert np.array_equal(rounded, round_to(host, dtype), equal_nan=True)
    finite = host[np.isfinite(host)]
    assert same_bits(encode(resident(finite), dtype), encode(finite, dtype))
    assert is_resident(rounded) and not FALLBACK_BYTES


def test_noise_is_the_hosts_whatever_the_blocks(gpu, monkeypatch):
    monkeypatch.setattr("lanekit.kinds.kind.RESIDENT_BLOCK_ELEMENTS", 1 << 17)
    host = np.linspace(1, 2, 300_001, dtype=np.float32)
    ours, theirs = (with_noise(np.random.default_rng(0), x, True) for x in (resident(host), host))
    assert same_bits(on_host(ours), theirs) and not FALLBACK_BYTES


def test_a_digest_shows_a_bit_a_sign_or_an_order(gpu):
    rows = [[1, 2, 3, 0], [2, 1, 3, 0], [-1, -2, 3, 0], [1, 2, 3, -0.0], [1, 2, 3, 5e-324]]
    digests = [digest_of([resident(np.array(row, float))]) for row in [*rows, rows[0]]]
    assert len(set(digests)) == len(rows) and digests[0] == digests[-1]


def test_a_snapshots_memory_is_no_answer_for_a_kernel_that_gets_it_next(gpu):
    output = torch.randn(100)
    copy = UsersArrays().snapshot(output).to_framework()
    assert torch.equal(copy, output)
    assert not (copy.as_strided((100,), (1,), 0) == output).any()
