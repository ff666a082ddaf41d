"""The assembly lane: how fast a workload can be on this CPU.

What is timed is one call of `versus_KIND_DTYPE` in lanekit/devices/asm/kernels, packing
included.
"""

from __future__ import annotations

from typing import Any

try:
    from lanekit import Job, Kernel, Lane, Unsupported, warp_constants
except ModuleNotFoundError:
    raise SystemExit("lanekit is not here; send this lane with `versus bundle asm`") from None

lane = Lane("asm", device="shipped")


@lane.setup("matmul", dtypes=("f32", "bf16"))
@lane.setup("dense")
@lane.setup("ewchain")
@lane.setup("reduce")
@lane.setup("scan")
@lane.setup("softmax")
@lane.setup("layernorm")
@lane.setup("rmsnorm")
@lane.setup("attention")
@lane.setup("stencil5")
@lane.setup("gelu")
@lane.setup("gelutanh")
@lane.setup("copy")
def shipped(job: Job, *constants: float) -> Kernel:
    device: Any = job.device
    routine = device.routine(job.kind, job.dtype, job.dims, constants)
    return Kernel(routine, name=routine.name, out=True)


@lane.setup("warp2d")
def warp2d(job: Job) -> Kernel:
    m, n = job.dims
    if m * n >= 2**31 or max(m, n) > 2**24:
        raise Unsupported("the image is too large for float32 coordinates and 32-bit indices")
    return shipped(job, *warp_constants(m, n))


def main() -> None:
    lane.main()


if __name__ == "__main__":
    main()
