"""Right kernels at awkward shapes, for the tests and for benchmarks/shapes.py."""

import itertools

from lanekit import Lane, decode, encode
from lanekit.authoring.lane import definition_of
from lanekit.model.errors import Unsupported, WrongResult
from support.in_process import verify_lane
from support.narrow_kernels import NARROW
from support.right_kernels import RIGHT
from support.sizes import AWKWARD


def in_dtype(kernel, dtype):
    """A float32 kernel between operands and a result of `dtype`."""
    return lambda *inputs: encode(kernel(*(decode(x, dtype) for x in inputs)), dtype)


def numpy_lanes():
    """A lane for each right kernel and dtype."""
    for dtype in ("f32", "bf16", "f16"):
        tables = [RIGHT] if dtype == "f32" else [RIGHT, NARROW[dtype]]
        for kind, kernels in itertools.chain.from_iterable(table.items() for table in tables):
            for name, kernel in kernels.items():
                lane = Lane(name)
                lane.kernel(kind, dtypes=[dtype])(in_dtype(kernel, dtype))
                yield lane


def workloads_of(lane):
    pairs = definition_of(lane).setups
    return [f"{kind}_{dtype}_{size}" for kind, dtype in pairs for size in AWKWARD.get(kind, ())]


def refusal(lane, name, seed, argv=()):
    """Why the kernel was refused. It is empty for a pass, and None if the lane has no such size."""
    try:
        verify_lane(lane, name, seed, argv=argv)
    except WrongResult as wrong:
        return f"{definition_of(lane).system}, {name}, seed {seed}: {wrong}"
    except Unsupported:
        return None
    return ""
