"""For each copy or matmul that is named: what Triton's do_bench and torch's profiler read."""

import json
import statistics
import sys

import torch

from lanekit.devices.torch.profiler import TorchProfiler
from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.registry import Registry

CALLS = 20


def kernel_for(name):
    """As torchlane calls it, on values like its own, for they decide the power that it draws."""
    spec = Registry(KINDS).resolve(name)
    *inputs, out = (torch.rand(own.shape, device="cuda") - 0.5 for own in spec.tensors)
    return (
        (lambda: out.copy_(*inputs)) if spec.kind == "copy" else lambda: torch.mm(*inputs, out=out)
    )


def do_bench_ns(kernel):
    try:
        from triton.testing import do_bench

        return round(do_bench(kernel, return_mode="median") * 1e6)
    except Exception as error:  # Triton may be missing, or lack a compiler for its driver
        print(f"no do_bench: {error!r}", file=sys.stderr)
        return None


def profiler_ns(kernel):
    def calls():
        for _ in range(CALLS):
            kernel()
            torch.cuda.synchronize()

    for _ in range(3):  # to warm up
        calls()
    times = [
        span.duration_ns
        for span in TorchProfiler("cuda").profile(calls)
        if span.track.startswith("cuda")
    ]
    each = max(1, round(len(times) / CALLS))
    return statistics.median_high(
        [sum(times[at : at + each]) for at in range(0, len(times), each)] or [0]
    )


def main(names):
    torch.cuda.set_device(0)
    kernels = {name: kernel_for(name) for name in names}
    benched = {name: do_bench_ns(kernel) for name, kernel in kernels.items()}
    for name, kernel in kernels.items():  # last, for the profiler slows all that follows
        row = {"workload": name, "profiler_ns": profiler_ns(kernel), "do_bench_ns": benched[name]}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
