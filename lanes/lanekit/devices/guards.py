"""Guard regions on both sides of a buffer, which show a write outside it."""

from functools import cache

from lanekit.model.lazy import Array, np

GUARD_BYTES = 1 << 17  # a few rows of a large matrix


@cache
def guard_pattern() -> Array:
    """A signalling NaN: reading it spoils a result, and even adding zero to it changes it."""
    return np.full(GUARD_BYTES // 2, 0xFFA5, np.uint16).view(np.uint8)


def stray_write(before: Array, after: Array) -> str | None:
    if (changed := np.flatnonzero(after != guard_pattern())).size:
        return f"up to {changed[-1] + 1} bytes past its end"
    if (changed := np.flatnonzero(before != guard_pattern())).size:
        return f"up to {GUARD_BYTES - changed[0]} bytes before its start"
    return None
