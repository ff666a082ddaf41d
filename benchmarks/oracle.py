"""How often is the automatic oracle wrong? Right and wrong kernels, beside `allclose`.

It prints each misjudged kernel, then the shares.
"""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from harness import test_support
from judging import Tally, make_checks_quick, outcome_of
from lanekit.kinds.catalogue import SUITES
from lanekit.kinds.inputs import timed_case
from lanekit.model.trees import leaves

mutants, operations, right_kernels, rows, sizes, wrong_kernels = map(
    test_support, ("mutants", "operations", "right_kernels", "rows", "sizes", "wrong_kernels")
)
indexed, index_mutants = map(test_support, ("indexed", "index_mutants"))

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

Wanted = Callable[[str], bool]  # by the operation's name


@dataclass(frozen=True)
class Case:
    name: str
    is_right: bool
    make: Callable[[], Any]  # a fresh kernel, for some keep state
    reference: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    groups: tuple[str, ...] = ()  # that have shares of their own


def catalogue(seed: int, full: bool, is_wanted: Wanted) -> Iterator[Case]:
    for kind, plain in right_kernels.PLAIN.items():
        if not is_wanted(kind):
            continue
        size = (LONG if full else sizes.ODD)[kind]
        args = timed_case(rows.BUILT_IN.resolve(f"{kind}_f32_{size}")).inputs
        for name, kernel in right_kernels.RIGHT[kind].items():
            yield Case(f"{kind}: {name}", True, partial(same, kernel), plain, args)
        for name, make in wrong_kernels.WRONG[kind].items():
            yield Case(f"{kind}: {name}", False, make, plain, args)


def others(dtype: torch.dtype, seed: int, full: bool, is_wanted: Wanted) -> Iterator[Case]:
    for title, operation in operations.OPERATIONS.items():
        if not is_wanted(title):
            continue
        args = operations.arguments(operation, dtype, seed, full)
        case = partial(Case, args=args, keywords=operation.keywords)
        for name, (kernel, reference) in mutants.right_pairs(operation).items():
            yield case(f"{title}: {name}", True, partial(same, kernel), reference)
        for name, kernel in mutants.mutants(operation, args).items():
            yield case(f"{title}: {name}", False, partial(same, kernel), operation.steps)


def with_indices(seed: int, full: bool, is_wanted: Wanted) -> Iterator[Case]:
    for title, entry in indexed.INDEXED.items():
        if not is_wanted(title):
            continue
        args = entry.arguments(seed)
        case = partial(Case, reference=entry.reference, args=args, keywords=entry.keywords)
        for name, kernel in entry.right_kernels().items():
            yield case(f"{title}: {name}", True, partial(same, kernel))
        for name, mutant in index_mutants.mutants(entry, seed).items():
            groups = ["generated" if mutant.is_generated else "written out"]
            groups += ["right on the example"] * mutant.is_hidden
            yield case(f"{title}: {name}", False, mutant.make, groups=tuple(groups))


def same(kernel: Any) -> Any:
    return kernel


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


TABLES: dict[str, Callable[[int, bool, Wanted], Iterator[Case]]] = {
    "catalogue": catalogue,
    "f32": partial(others, torch.float32),
    "bf16": partial(others, torch.bfloat16),
    "indices": with_indices,
}


def judge(table: str, seeds: range, full: bool, is_wanted: Wanted) -> None:
    tally, groups, theirs = Tally(), defaultdict[str, Tally](Tally), Counter[bool]()
    for seed in seeds:
        for case in TABLES[table](seed, full, is_wanted):
            said = outcome_of(case.make(), case.reference, case.args, seed=seed, **case.keywords)
            tally.add(f"{table}, seed {seed}, {case.name}", case.is_right, *said)
            for group in case.groups:
                groups[group].wrong[said[0]] += 1
            if table != "indices":  # there, allclose passes those that are right on the example
                theirs[case.is_right] += is_close(case) != case.is_right
    print(f"{table}, {'full size' if full else 'small'}: {tally}")
    if theirs:
        print(f"  allclose refuses {theirs[True]} right ones, and passes {theirs[False]} wrong")
    for group, own in sorted(groups.items()):
        print(f"  {group}: {own}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="?", type=int, default=SEEDS, help="for the small size")
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--size", choices=("small", "full"))
    parser.add_argument("--name", action="append", help="a part of an operation's name")
    options = parser.parse_args()
    if set(options.tables) - set(TABLES):
        parser.error(f"the tables are {', '.join(TABLES)}")

    def is_wanted(name: str) -> bool:
        return any(part in name for part in options.name or [""])

    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for table in options.tables:
        make_checks_quick(with_repeats=table == "catalogue")  # some of its faults come late
        if options.size != "full":
            judge(table, seeds, False, is_wanted)
        if options.size != "small" and table != "indices":  # which has one size
            judge(table, seeds[:1], True, is_wanted)


if __name__ == "__main__":
    main()
