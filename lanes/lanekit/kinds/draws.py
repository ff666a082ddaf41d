"""Random building blocks for probe inputs."""

from __future__ import annotations

from collections.abc import Iterator

from lanekit.model.lazy import Array, np

_SMALL = 1 << 18  # elements; up to here, a few more probes cost little


def uniform(rng: np.random.Generator, *shape: int) -> Array:
    """Float32 in [-1, 1), using the whole mantissa."""
    values = rng.random(shape, dtype=np.float32)
    values -= np.float32(0.5)
    values *= np.float32(2)
    return values


def scales(rng: np.random.Generator, low: int, high: int, *shape: int) -> Array:
    """Float32 between 2^low and 2^high, even in the exponent."""
    return np.asarray(np.exp2(rng.uniform(low, high, shape)), dtype=np.float32)


def signs(rng: np.random.Generator, *shape: int) -> Array:
    return np.where(rng.integers(0, 2, shape, dtype=np.int8), np.float32(1), np.float32(-1))


def row_roles(rows: int, roles: int, elements: int) -> Iterator[Array]:
    """Yield each probe's role for every row. All roles appear; in small inputs, on every row."""
    stride = 1 if elements <= _SMALL else rows
    for first in range(0, roles, stride):
        yield (np.arange(rows) + first) % roles
