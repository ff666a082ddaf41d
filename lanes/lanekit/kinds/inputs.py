"""The input stream that every producer of v2 rows times its kernels on."""

from lanekit.kinds.checks import Case
from lanekit.model.dtypes import round_to
from lanekit.model.lazy import Array, np
from lanekit.model.specs import WorkloadSpec

_CHUNK = 1 << 16


def input_stream(start: int, count: int) -> Array:
    """Elements `start` to `start + count` of the stream, as float32 in [-0.5, 0.5)."""
    out = np.empty(count, np.float32)
    steps = np.arange(min(count, _CHUNK), dtype=np.uint32)
    for offset in range(0, count, _CHUNK):
        part = out[offset : offset + _CHUNK]
        state = steps[: part.size] + np.uint32((start + offset) % 2**32)
        for _ in range(2):
            state *= np.uint32(1664525)
            state += np.uint32(1013904223)
        state >>= np.uint32(8)
        part[:] = state.view(np.int32)
        part *= np.float32(2.0**-24)
        part -= np.float32(0.5)
    return out


def timed_input(spec: WorkloadSpec, index: int, scale: float = 1.0) -> Array:
    """A workload's inputs are consecutive runs of the stream, each rounded to its dtype."""
    *earlier, tensor = spec.inputs[: index + 1]
    values = input_stream(sum(x.count for x in earlier), tensor.count)
    values *= scale
    return round_to(values, tensor.dtype).reshape(tensor.shape)


def timed_case(spec: WorkloadSpec) -> Case:
    inputs = (timed_input(spec, index) for index in range(len(spec.inputs)))
    return Case("the timed inputs", tuple(inputs), independent=False)
