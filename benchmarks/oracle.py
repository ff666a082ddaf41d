"""How often is the automatic oracle wrong? Right and wrong kernels, beside `allclose`.

python benchmarks/oracle.py [SEEDS [TABLE...]] prints each misjudged kernel, then the shares.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

import versus
from harness import test_support
from lanekit.kinds.catalogue import SUITES
from lanekit.model.trees import leaves

in_process, mutants, operations, right_kernels, sizes, wrong_kernels = map(
    test_support, ("in_process", "mutants", "operations", "right_kernels", "sizes", "wrong_kernels")
)

SEEDS = 10
# The battery's sums at their full length, in fewer rows.
LONG = {
    **{name.split("_")[0]: name.split("_")[2] for name in SUITES["battery"]},
    **dict.fromkeys(("matmul", "dense"), "64x4096x256"),
    **dict.fromkeys(("softmax", "layernorm", "rmsnorm"), "256x4096"),
    **dict.fromkeys(("stencil5", "warp2d"), "1024x1024"),
    **dict.fromkeys(("ewchain", "gelu", "gelutanh"), "256k"),
    "attention": "1024x64",
}


@dataclass(frozen=True)
class Case:
    name: str
    is_right: bool
    make: Callable[[], Any]  # a fresh kernel, for some keep state
    reference: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


def catalogue(seed: int, full: bool) -> Iterator[Case]:
    for kind, plain in right_kernels.PLAIN.items():
        size = (LONG if full else sizes.ODD)[kind]
        args = in_process.workload(f"{kind}_f32_{size}").timed_case().inputs
        for name, kernel in right_kernels.RIGHT[kind].items():
            yield Case(f"{kind}: {name}", True, partial(same, kernel), plain, args)
        for name, make in wrong_kernels.WRONG[kind].items():
            yield Case(f"{kind}: {name}", False, make, plain, args)


def others(dtype: torch.dtype, seed: int, full: bool) -> Iterator[Case]:
    for title, operation in operations.OPERATIONS.items():
        args = operations.arguments(operation, dtype, seed, full)
        case = partial(Case, args=args, keywords=operation.keywords)
        for name, (kernel, reference) in mutants.right_pairs(operation).items():
            yield case(f"{title}: {name}", True, partial(same, kernel), reference)
        for name, kernel in mutants.mutants(operation, args).items():
            yield case(f"{title}: {name}", False, partial(same, kernel), operation.steps)


def same(kernel: Any) -> Any:
    return kernel


def refusal(case: Case, seed: int) -> str:
    try:
        versus.check(case.make(), case.reference, case.args, seed=seed, **case.keywords)
    except versus.WrongResult as wrong:
        return str(wrong)
    return ""


def results_of(function: Any, case: Case) -> list[torch.Tensor]:
    args = [torch.as_tensor(x).clone() for x in case.args]
    if not case.keywords.get("backward"):
        given = args if torch.is_tensor(case.args[0]) else [x.numpy() for x in args]
        return [
            torch.tensor(np.array(y)) if isinstance(y, np.ndarray | np.generic) else y
            for y in leaves(function(*given), "").values()
        ]
    wanted = [x.requires_grad_() for x in args if x.is_floating_point() and x.isfinite().all()]
    output = function(*args)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return [
        output,
        *torch.autograd.grad(output, wanted, upstream.to(output), materialize_grads=True),
    ]


def is_close(case: Case) -> bool:
    """With KernelBench's tolerances, on the given arguments."""
    tolerance = 1e-2 if case.args[0].dtype == torch.bfloat16 else 1e-4
    with np.errstate(all="ignore"):
        pairs = zip(results_of(case.make(), case), results_of(case.reference, case))
    return all(
        a.shape == b.shape and torch.allclose(a.double(), b.double(), tolerance, tolerance)
        for a, b in pairs
    )


TABLES: dict[str, Callable[[int, bool], Iterator[Case]]] = {
    "catalogue": catalogue,
    "f32": partial(others, torch.float32),
    "bf16": partial(others, torch.bfloat16),
}


def judge(table: str, seeds: range, full: bool) -> str:
    total, ours, theirs = Counter[bool](), Counter[bool](), Counter[bool]()
    for seed in seeds:
        for case in TABLES[table](seed, full):
            note = refusal(case, seed)
            total[case.is_right] += 1
            theirs[case.is_right] += is_close(case) != case.is_right
            if bool(note) == case.is_right:
                ours[case.is_right] += 1
                print(f"  {table}, seed {seed}, {case.name}: {note or 'accepted'}", flush=True)
    return (
        f"{table}, {'full size' if full else 'small'}: of {total[True]} right kernels, "
        f"{ours[True]} refused (allclose {theirs[True]}); of {total[False]} wrong ones, "
        f"{ours[False]} accepted, {ours[False] / total[False]:.1%} "
        f"(allclose {theirs[False]}, {theirs[False] / total[False]:.1%})"
    )


def main() -> None:
    seeds = int(sys.argv[1]) if sys.argv[1:] else SEEDS
    for table in sys.argv[2:] or TABLES:
        print(judge(table, range(seeds), full=False), flush=True)
        print(judge(table, range(1), full=True), flush=True)


if __name__ == "__main__":
    main()
