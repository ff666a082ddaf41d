"""Inputs that a block float holds exactly, so that storing them is no part of a kernel's error."""

import math

from lanekit.model.lazy import Array, np
from lanekit.model.tiers import precision_of

LEVELS = 7  # every block tier holds the whole numbers up to this, times any one power of two
_WIDEST_BLOCK = 32  # a block has 16 values on Tenstorrent, and 32 in the MX formats


def on_a_grid(x: Array, largest: float) -> Array:
    """Values near `x` that fit every block tier, in any layout. None of them becomes 0."""
    step = 2.0 ** round(math.log2(largest / LEVELS))
    values: Array = np.sign(x) * np.clip(np.round(np.abs(x) / step), 1, LEVELS) * step
    return values


def in_blocks(x: Array, tier: str, least: int = 0) -> Array:
    """Round `x` as the tier does in blocks along its rows, to at least `least` quantisation steps.

    A small value beside a large one loses all its digits, which no relative bound allows for.
    """
    if not (x.ndim and x.size):
        return x
    sizes = np.where(np.isfinite(x), np.abs(x), 0)
    largest = np.maximum.reduceat(sizes, np.arange(0, x.shape[-1], _WIDEST_BLOCK), axis=-1)
    # LoFi narrows only the factors of a product, and is used on bf8 tensors.
    bits = -round(math.log2(precision_of("f32", "bf8" if tier == "lofi" else tier).shared))
    powers = np.repeat(np.frexp(largest)[1] - bits, _WIDEST_BLOCK, axis=-1)[..., : x.shape[-1]]
    places = np.clip(np.round(np.ldexp(sizes, -powers)), least, 2**bits - 1)
    return np.where(sizes > 0, np.copysign(np.ldexp(places, powers), x), x)
