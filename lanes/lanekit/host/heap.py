"""Having the allocator check its heap, so that damage shows while its cause is still known."""

from collections.abc import Iterable

from lanekit.model.lazy import np

# NumPy and glibc each keep seven freed blocks of a small size, and do not look at their
# surroundings. glibc's sizes come in steps, and NumPy's are exact.
_LARGEST_CACHED, _STEP = 1032, 16
_BLOCKS = 4 * 7


def exercise_heap(used_sizes: Iterable[int]) -> None:
    """Take the cached blocks, and free them last, when the caches are full of others."""
    small = [size for size in used_sizes if size <= _LARGEST_CACHED]
    for size in (*small, *range(_LARGEST_CACHED, 0, -_STEP)):
        blocks = [np.empty(size, np.uint8) for _ in range(_BLOCKS)]
        while blocks:
            blocks.pop()
