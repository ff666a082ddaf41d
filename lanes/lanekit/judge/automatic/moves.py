"""Ways to change a single input while keeping the structure that its role requires."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lanekit.judge.automatic.noise import factors, pool_size, scatter, size_of
from lanekit.judge.automatic.operation import Role, is_sorted, sentinel_in
from lanekit.model.lazy import Array, np

_SIZED = (Role.FREE, Role.WEIGHT, Role.ORDERED)


class Move(NamedTuple):
    name: str  # the probe's name, in which {} stands for the input
    change: Callable[[Array, Role, np.random.Generator], Array]
    roles: tuple[Role, ...] = tuple(Role)  # the roles of the inputs that it applies to


def _redraw(x: Array, role: Role, rng: np.random.Generator) -> Array:
    if role is Role.MASK:
        return _redraw_mask(x, rng)
    if x.dtype.kind != "f":
        return _redraw_integers(x, rng)
    if role is not Role.WEIGHT and is_diagonal(x):  # a diagonal matrix hides most wrong products
        spread = rng.uniform(-1, 1, x.shape) * size_of(x) / (4 * math.sqrt(x.shape[-1]))
        return np.asarray(x + spread + np.swapaxes(spread, -1, -2))
    if role is Role.ORDERED and x.ndim > 1:  # D·x·D is as symmetric and as definite as x
        scales = rng.uniform(0.5, 1, x.shape[-1])
        return _where_finite(x, x * np.outer(scales, scales))
    is_blank = not (x.any() and np.isfinite(x).any())  # like a fresh sum or running maximum
    noisy = _noisy(np.full_like(x, 0.5) if is_blank else x, rng)
    if role is Role.ORDERED:
        return np.sort(noisy)[:: 1 if x[0] < x[-1] else -1]
    return noisy / noisy.sum(-1, keepdims=True) if role is Role.SHARES else noisy


def is_diagonal(x: Array) -> bool:
    if x.ndim < 2 or not x.shape[-1] == x.shape[-2] > 1:
        return False
    return bool(0 < np.count_nonzero(x) == np.count_nonzero(x.diagonal(0, -2, -1)))


def _redraw_mask(x: Array, rng: np.random.Generator) -> Array:
    """Redraw where a mask has each of its two values. One-hot rows stay one-hot."""
    low, high = x.min(), x.max()
    is_one_hot = x.ndim > 1 and low == 0 and np.all((x == high).sum(-1) == 1) and not is_diagonal(x)
    return np.asarray(np.where(_random_mask(x, 0 if is_one_hot else 0.5, rng), high, low))


def _random_mask(x: Array, share: float, rng: np.random.Generator) -> Array:
    """Random booleans. Each row has a true and a false value, so none is masked entirely."""
    length = x.shape[-1] if x.ndim else 1
    drawn = rng.random((x.size // length, length), np.float32) < share
    if length > 1:
        rows, places = np.arange(len(drawn)), rng.integers(0, length, len(drawn))
        drawn[rows, places], drawn[rows, places - 1] = True, False
    return drawn.reshape(x.shape)


def _redraw_integers(x: Array, rng: np.random.Generator) -> Array:
    """Draw from `x` itself, so indices stay in range. Sorted offsets keep their order and ends."""
    if x.ndim == 1 and is_sorted(x):
        inner = np.sort(rng.choice(x, len(x) - 2))[:: 1 if x[0] < x[-1] else -1]
        return np.concatenate([x[:1], inner, x[-1:]])
    return labels_like(x, rng)


def labels_like(x: Array, rng: np.random.Generator) -> Array:
    distinct = len(np.unique(x)) == x.size  # it may have to stay a permutation
    return np.asarray(rng.choice(x.reshape(-1), x.shape, replace=not distinct))


def _noisy(x: Array, rng: np.random.Generator) -> Array:
    pool = factors(rng, pool_size(x), signed=False)
    return _where_finite(x, scatter(rng, pool, x, np.empty(x.shape, x.dtype)))


def _where_finite(x: Array, changed: Array) -> Array:
    """Infinities and their stand-ins, such as -1e9, stay as they are."""
    return np.where(np.abs(x) < sentinel_in(x), changed, x)


def _scaled(factor: float, x: Array, role: Role, rng: np.random.Generator) -> Array:
    return _where_finite(x, x * factor)


def _of_size(size: float, x: Array, role: Role, rng: np.random.Generator) -> Array:
    drawn = _redraw(x, role, rng).astype(np.float64)
    return _where_finite(drawn, drawn * size / (size_of(drawn, sentinel_in(drawn)) or 1.0))


def _zero_half(x: Array, role: Role, rng: np.random.Generator) -> Array:
    """An array of ones or of zeros may be a mask that hides nothing."""
    return np.asarray(np.where(_random_mask(x, 0.5, rng), x if x.any() else 1, 0))


def _shrunk(x: Array, role: Role, rng: np.random.Generator) -> Array:
    return _where_finite(x, _noisy(x, rng) / 1.5)


def _same_norm(x: Array, role: Role, rng: np.random.Generator) -> Array:
    noisy = _noisy(np.atleast_1d(x).astype(np.float64), rng)
    before, after = (np.linalg.norm(y, axis=-1, keepdims=True) for y in (np.atleast_1d(x), noisy))
    return _where_finite(x, (noisy * before / np.where(after, after, 1)).reshape(x.shape))


def _nearer_the_mean(x: Array, role: Role, rng: np.random.Generator) -> Array:
    plain = x[np.abs(x) < sentinel_in(x)]
    return _where_finite(x, (x + plain.sum() / max(plain.size, 1)) / 2)


def _shuffled(x: Array, role: Role, rng: np.random.Generator) -> Array:
    return rng.permuted(x, axis=-1) if x.ndim else x


def _rolled(axes: tuple[int, ...], x: Array, role: Role, rng: np.random.Generator) -> Array:
    return np.roll(x, 1, axes) if x.ndim >= len(axes) else x


REDRAW = Move("{} drawn again", _redraw)

_ZERO_HALF = Move("zeros in half of {}", _zero_half, (Role.FREE,))

# These are tried if a redraw changes the result by less than its bound, as for an epsilon.
STRONGER = [
    Move("values of about 1 in {}", partial(_of_size, 1.0), _SIZED),
    _ZERO_HALF,
    *(
        Move(f"values of about 2^{power} in {{}}", partial(_of_size, 2.0**power), _SIZED)
        for power in (-6, 6, -12, 12)
    ),
    Move("{} multiplied by 16", partial(_scaled, 16.0), _SIZED),
]

_UNORDERED = (Role.FREE, Role.SHARES, Role.MASK, Role.LABELS)
# These are tried if the reference rejects a redraw, say by asserting a range, a norm or a count.
NARROW = [
    Move("smaller values in {}", _shrunk, (Role.FREE, Role.WEIGHT)),
    Move("other rows of the same norm in {}", _same_norm, (Role.FREE,)),
    Move("the values of {} nearer their mean", _nearer_the_mean, (Role.FREE, Role.ORDERED)),
    Move("each row of {} shuffled", _shuffled, _UNORDERED),
    Move("{} rolled along its first axis", partial(_rolled, (0,)), _UNORDERED),
    Move("{} rolled along its last two axes", partial(_rolled, (-2, -1))),
    *(
        Move(f"{{}} multiplied by {factor}", partial(_scaled, factor), (*_SIZED, Role.MASK))
        for factor in (0.875, 1.125, 0.998, 1.002)
    ),
    _ZERO_HALF,
]
