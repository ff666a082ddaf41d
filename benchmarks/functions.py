"""What `versus.check` costs, and how soon `versus.compare` answers beside torch's own timer."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.utils.benchmark import Timer

import versus
from harness import test_support
from lanekit.host import memory
from lanekit.model.trees import leaves

operations = test_support("operations")

TRIALS = 20
# Sizes at which the operands, and not Python, are what takes time and memory.
COSTED: dict[str, list[tuple[int, ...]]] = {
    "swiglu": [(1024, 4096), (1024, 4096)],
    "log-softmax": [(1024, 4096)],
    "add and rmsnorm": [(1024, 4096), (1024, 4096), (4096,)],
    "linear and relu": [(1024, 2048), (2048, 2048), (2048,)],
    "decode attention": [(8, 1, 128), (8, 4096, 128), (8, 4096, 128)],
    "mlp block": [(512, 896), (896,), (4864, 896), (4864, 896), (896, 4864)],
    "norm": [(1 << 23,)],
    "rmsnorm backward": [(1024, 4096), (4096,)],
}


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def cost_of(name: str, dtype: torch.dtype) -> str:
    """In a process of its own, so that no memory is left over from another."""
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
    check()
    grown, count = memory.peak_resident_bytes() - before, runs.count(torch.float64)
    ratio = median(seconds_of(check) / seconds_of(in_float64) for _ in range(3))
    return (
        f"check {name}, {dtype}: {count} float64 runs, in the time of {ratio:.0f}; "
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


def main() -> None:
    for threads in (1, 2):
        race(threads)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in COSTED:
            for dtype in (torch.float32, torch.bfloat16):
                print(pool.apply(cost_of, (name, dtype)), flush=True)


if __name__ == "__main__":
    main()
