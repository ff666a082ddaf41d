"""The input stream that every producer of v2 rows times its kernels on."""

from lanekit.kinds.checks import Case
from lanekit.model.dtypes import DTYPES, is_coded_float, is_quantised, round_to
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


def timed_input(
    spec: WorkloadSpec, index: int, scale: float = 1.0, positive: bool = False
) -> Array:
    """A workload's inputs are consecutive runs of the stream, each rounded to its dtype."""
    *earlier, tensor = spec.inputs[: index + 1]
    values = input_stream(sum(x.count for x in earlier), tensor.count)
    if tensor.dtype == "e8m0":
        values = np.ldexp(np.float32(scale), np.rint(4 * values).astype(np.int32))
    elif positive:
        values = (values + 1) * np.float32(scale)
    elif is_quantised(tensor.dtype):
        values = _over_range(values * np.float32(scale), tensor.dtype)
    else:
        values *= scale
    return round_to(values, tensor.dtype).reshape(tensor.shape)


def _over_range(values: Array, dtype: str) -> Array:
    """Stretch the stream over a quantised format. Of whole numbers, each is equally likely."""
    record = DTYPES[dtype]
    if is_coded_float(dtype):
        return values * np.float32(2 * record.largest)
    count = 2**record.bits
    least = record.codes.grid[0] if record.codes else np.iinfo(record.storage).min
    steps = np.floor(values * count) + count // 2
    return np.asarray(steps.clip(0, count - 1) + np.float32(least))


def timed_case(spec: WorkloadSpec) -> Case:
    inputs = (timed_input(spec, index) for index in range(len(spec.inputs)))
    return Case("the timed inputs", tuple(inputs), independent=False)
