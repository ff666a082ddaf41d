"""Random factors for whole arrays, at little more than the cost of the product."""

from __future__ import annotations

from lanekit.kinds.kind import block_for, spans
from lanekit.model.lazy import Array, np

_BLOCK, _SAMPLE = 1 << 15, 1 << 12


def factors(rng: np.random.Generator, count: int, signed: bool) -> Array:
    """Random factors whose magnitudes are between 0.5 and 1.5."""
    values = rng.uniform(-1, 1, count)
    values += np.copysign(0.5, values)
    return values if signed else np.abs(values)


def pool_size(x: Array) -> int:
    return x.size if x.size <= _BLOCK else 2 * _BLOCK


def scatter(rng: np.random.Generator, pool: Array, x: Array, out: Array) -> Array:
    """Multiply each element of `x` by a factor from `pool`, read at a new offset for each block."""
    flat, flat_out = x.reshape(-1), out.reshape(-1)
    pool = np.asarray(pool, out.dtype, like=flat_out)
    offsets = iter(rng.integers(0, len(pool) - min(x.size, _BLOCK) + 1, -(-x.size // _BLOCK)))
    for span in spans(x.size, elements=max(block_for(out), _BLOCK)):
        starts = range(span.start, span.stop, _BLOCK)
        parts = [pool[at : at + min(_BLOCK, x.size - start)] for start, at in zip(starts, offsets)]
        np.multiply(
            flat[span], np.concatenate(parts) if parts[1:] else parts[0], out=flat_out[span]
        )
    return out


def with_noise(rng: np.random.Generator, x: Array, signed: bool = False, gain: float = 1) -> Array:
    """New values of about the same sizes. Zeros stay, as in a triangular matrix, unless all are."""
    if not size_of(x) and not (x.any() and np.isfinite(x).any()):
        x = np.full_like(x, 0.5)
    return scatter(rng, gain * factors(rng, pool_size(x), signed), x, np.empty_like(x))


def size_of(x: Array, below: float = float("inf")) -> float:
    """About the root mean square of the values that are neither 0 nor as large as `below`."""
    sizes = np.abs(sample(x))
    sizes = sizes[(sizes > 0) & (sizes < below)]
    if not sizes.size:
        return 0.0
    largest = sizes.max()
    return float(largest * np.sqrt(np.mean(np.square(sizes / largest))))


def one_sidedness(x: Array) -> float:
    """0 if half of the values have each sign, rising to 1 if all have the same sign."""
    signs = np.sign(np.nan_to_num(sample(x)))
    return abs(float(signs.sum())) / max(int(np.count_nonzero(signs)), 1)


def sample(x: Array) -> Array:
    """A few thousand elements."""
    return x.reshape(-1)[:: x.size // _SAMPLE | 1].astype(np.float64)
