"""What `versus.check` costs, and how soon `versus.compare` answers beside torch's own timer.

python benchmarks/functions.py [race] [cost] [--dtype f32] [--name swiglu] runs only those parts.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.utils.benchmark import Timer

import versus
from harness import test_support
from judging import make_checks_quick
from lanekit.host import memory
from lanekit.model.trees import leaves

operations = test_support("operations")

TRIALS = 20
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# Page faults can be most of a float64 run. Left alone, glibc drifts between these two states.
MEMORY = {
    "fresh": "glibc.malloc.mmap_threshold=1048576",
    "reused": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184",
}
# The arguments of each are 16 MB in all, as float32.
COSTED: dict[str, list[tuple[int, ...]]] = {
    "swiglu": [(512, 4096), (512, 4096)],
    "log-softmax": [(1024, 4096)],
    "add and rmsnorm": [(512, 4096), (512, 4096), (4096,)],
    "linear and relu": [(1024, 2048), (1024, 2048), (1024,)],
    "decode attention": [(8, 1, 128), (8, 2048, 128), (8, 2048, 128)],
    "mlp block": [(512, 512), (512,), (2560, 512), (2560, 512), (512, 2560)],
    "norm": [(1 << 22,)],
    "rmsnorm backward": [(1024, 4096), (4096,)],
}


def seconds_of(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    call()
    return clock() - began


def cost_of(name: str, dtype: torch.dtype) -> tuple[float, str]:
    """CPU time in float64 runs of the reference, each with the widening of its arguments.

    In a process of its own, so that no memory is left over from another.
    """
    make_checks_quick()
    operation, runs = operations.OPERATIONS[name], []
    small = operations.arguments(operation, dtype, 0)
    versus.check(operation.other, operation.steps, small, **operation.keywords)  # the imports
    args = [torch.randn(shape).to(dtype) for shape in COSTED[name]]

    def counted(*given: Any) -> Any:
        runs.append(given[0].dtype)
        return operation.steps(*given)

    def in_float64() -> None:
        wide = [x.double().requires_grad_(bool(operation.keywords)) for x in args]
        result = operation.steps(*wide)
        if operation.keywords:
            result.backward(torch.ones_like(result))

    check = partial(versus.check, operation.other, counted, args, seed=0, **operation.keywords)
    tensors = [*args, *leaves(operation.other(*args), "").values()]
    operand_bytes = 4 * sum(x.numel() for x in tensors) * (2 if operation.keywords else 1)
    del tensors
    memory.release_freed_memory()
    memory.reset_peak_resident()
    before = memory.resident_bytes() or 0
    spent = seconds_of(check, time.process_time)
    grown, count = memory.peak_resident_bytes() - before, runs.count(torch.float64)
    ratio = spent / median(seconds_of(in_float64, time.process_time) for _ in range(7))
    return ratio, (
        f"check {name}, {dtype}: {count} float64 runs; {spent:.1f} s, the time of {ratio:.0f}; "
        f"memory {grown / operand_bytes:.1f}× the operands' float32 size"
    )


def products(count: int) -> Callable[[torch.Tensor], torch.Tensor]:
    def function(x: torch.Tensor) -> torch.Tensor:
        for _ in range(count):
            y = x @ x
        return y

    return function


def of_a_millisecond(count: int) -> torch.Tensor:
    """A matrix whose product takes 1/count of one."""
    for side in range(32, 1024, 4):
        x = torch.randn(side, side)
        if median(seconds_of(partial(products(count), x)) for _ in range(40)) > 1e-3:
            break
    return x


def torch_ratio(a: Any, b: Any, x: torch.Tensor, seconds: float) -> float:
    threads = torch.get_num_threads()
    timers = (Timer("f(x)", globals={"f": f, "x": x}, num_threads=threads) for f in (a, b))
    first, second = (own.blocked_autorange(min_run_time=seconds / 2).median for own in timers)
    return float(second / first)


def column_sums(x: torch.Tensor) -> torch.Tensor:
    return x.sum(0)


def race(threads: int) -> None:
    torch.set_num_threads(threads)
    small = of_a_millisecond(50)
    for label, a, b, x, truth in (
        ("equal products", products(50), products(50), small, 1),
        ("2% more products", products(50), products(51), small, 1.02),
        ("equal sums of 8 MB", column_sums, column_sums, torch.randn(2048, 1024), 1),
    ):
        entries, times, theirs = [], [], []
        for _ in range(TRIALS):
            began = time.perf_counter()
            entries.append(versus.compare({"a": a, "b": b}, (x,))["b"])
            times.append(time.perf_counter() - began)
            theirs.append(torch_ratio(a, b, x, times[-1]))
        ratios = [own.ratio or 0 for own in entries]
        ends = [(own.low or 0, own.high or 0) for own in entries]
        call_ms = median(own.median_ns or 0 for own in entries) / 1e6
        print(
            f"compare, {threads} thread(s), {label}, {call_ms:.1f} ms a call: "
            f"median {median(times):.1f} s, at most {max(times):.1f} s; "
            f"reads {min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%}; "
            f"median interval ±{median(high - low for low, high in ends) / 2:.2%}, within 1% of "
            f"the truth in {sum(truth - 0.01 < lo and hi < truth + 0.01 for lo, hi in ends)} of "
            f"{TRIALS}; called different in "
            f"{sum(own.verdict in ('faster', 'slower') for own in entries)}\n"
            f"  torch.utils.benchmark reads {min(theirs) - 1:+.1%} to {max(theirs) - 1:+.1%}",
            flush=True,
        )


def cost(names: list[str], dtype: torch.dtype, state: str) -> None:
    os.environ["GLIBC_TUNABLES"] = MEMORY[state]  # glibc reads it as each worker starts
    ratios = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in names:
            ratio, line = pool.apply(cost_of, (name, dtype))
            ratios.append(ratio)
            print(line, flush=True)
    print(
        f"check, {dtype}, {state} memory: a median of {median(ratios):.0f} float64 runs' CPU time",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["race", "cost"])
    parser.add_argument("--dtype", action="append", choices=DTYPES)
    parser.add_argument("--name", action="append", choices=COSTED)
    options = parser.parse_args()
    if set(options.parts) - {"race", "cost"}:
        parser.error("the parts are race and cost")
    if "race" in options.parts:
        for threads in (1, 2):
            race(threads)
    if "cost" in options.parts:
        for dtype in options.dtype or DTYPES:
            for state in MEMORY:
                cost(options.name or list(COSTED), DTYPES[dtype], state)


if __name__ == "__main__":
    main()
