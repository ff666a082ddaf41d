"""The input stream that every producer of v2 rows times its kernels on."""

from lanekit.model.lazy import Array, np

_CHUNK = 1 << 16


def input_stream(start: int, count: int) -> Array:
    """Elements `start` to `start + count` of the stream, as float32 in [-0.5, 0.5)."""
    out = np.empty(count, np.float32)
    steps = np.arange(min(count, _CHUNK), dtype=np.uint32)
    for at in range(0, count, _CHUNK):
        part = out[at : at + _CHUNK]
        state = steps[: part.size] + np.uint32((start + at) % 2**32)
        for _ in range(2):
            state *= np.uint32(1664525)
            state += np.uint32(1013904223)
        state >>= np.uint32(8)
        part[:] = state.view(np.int32)
        part *= np.float32(2.0**-24)
        part -= np.float32(0.5)
    return out
