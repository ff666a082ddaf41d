"""torch's own OpInfo samples in float32: each operation against itself and its decomposition.

Of the samples that an oracle can judge, each operation gives its first and its largest. The
sample's tensors are the arguments, and those that it writes to are declared `inplace`. A complex
result is taken as pairs of reals, a sparse one as dense, and a Python number as a tensor.
"""

from __future__ import annotations

import argparse
import contextlib
import faulthandler
import multiprocessing
import signal
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from fnmatch import fnmatch
from typing import Any, cast

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from harness import test_support
from judging import Outcome, Tally, make_checks_quick, outcome_of

Decomposing = test_support("mutants").Decomposing

OPERATIONS: dict[str, Any] = {
    op.full_name: op for op in op_db if torch.float32 in cast(Any, op).supported_dtypes("cpu")
}
MOST_SECONDS = 120  # for one operation, after which it counts as a crash
CONSTANT = "the result does not depend on the arguments' values"

Result = tuple[str, str, Outcome, str]  # the table, the sample, and what the check said


class Watching(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """OpInfo seeds a random operation and restores the generator, so look at each step."""

    is_random = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state()
        result = func(*args, **kwargs or {})
        self.is_random |= not torch.equal(before, torch.get_rng_state())
        return result


class Sample:
    def __init__(self, op: Any, number: int, sample: Any) -> None:
        self.op, self.name = op, f"{op.full_name} #{number}"
        self._leaves, self._tree = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.args = tuple(x.detach() for x in self._leaves if torch.is_tensor(x))

    def itself(self, *tensors: Any) -> list[Any]:
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(x) else x for x in self._leaves]
        args, kwargs = tree_unflatten(leaves, self._tree)
        return [plain(y) for y in tree_leaves(self.op(*args, **kwargs)) if y is not None]

    def decomposed(self, *tensors: Any) -> list[Any]:
        with Decomposing():
            return self.itself(*tensors)

    def copies(self) -> list[Any]:
        return [x.clone() for x in self.args]

    def has_decomposition(self) -> bool:
        args = self.copies()
        with contextlib.suppress(Exception), Decomposing() as mode:
            self.itself(*args)
            return bool(mode.count)
        return False

    def written(self) -> list[int]:
        self.itself(*(copies := self.copies()))
        return [place for place, x in enumerate(copies) if not is_same([x], [self.args[place]])]

    def why_left_out(self) -> str:
        if any(x.is_complex() or x.layout != torch.strided for x in self.args):
            return "an argument is complex or sparse"
        if "empty" in self.op.name:
            return "the result is uninitialised"
        try:
            with Watching() as mode:  # type: ignore[no-untyped-call]
                expected = self.itself(*self.copies())
        except Exception:
            return "torch raises on a copy of the sample"
        if mode.is_random:
            return "the result is random"
        for args in self._other_values():
            with contextlib.suppress(Exception):
                if not is_same(self.itself(*args), expected):
                    return ""
        return CONSTANT

    def _other_values(self) -> Iterator[list[Any]]:
        changes: list[Any] = [lambda x: 2 * x, lambda x: x.roll(1), *[torch.randn_like] * 4]
        for change in changes:
            yield [change(x) if x.is_floating_point() else x for x in self.copies()]
        for value in (0, 1, -1, 2.5, torch.inf, -torch.inf, torch.nan):
            for place, x in enumerate(self.args):
                if x.is_floating_point() or value == 0:
                    copies = self.copies()
                    copies[place].fill_(value)
                    yield copies
            yield [torch.full_like(x, value) if x.is_floating_point() else x for x in self.copies()]


def plain(result: Any) -> Any:
    y = torch.as_tensor(result).to_dense()
    return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y


def is_same(ours: list[Any], theirs: list[Any]) -> bool:
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
        for a, b in zip(ours, theirs)
    )


def judge(name: str, seeds: int) -> tuple[list[Result], Counter[str]]:
    """The results for one operation, and how many samples were left out for each reason."""
    signal.alarm(MOST_SECONDS * seeds)
    torch.manual_seed(0)
    op, by_reason = OPERATIONS[name], defaultdict(list)
    for number, given in enumerate(op.sample_inputs("cpu", torch.float32)):
        sample = Sample(op, number, given)
        by_reason[sample.why_left_out()].append(sample)
    usable, checks = by_reason.pop("", []), []
    largest = sorted(usable[1:], key=lambda sample: sum(x.numel() for x in sample.args))[-1:]
    for sample in usable[:1] + largest:
        checks.append(("itself", sample, sample.itself))
        if sample.has_decomposition():
            checks.append(("decomposition", sample, sample.decomposed))
    # These need no pass, but must not crash. Most have an argument of size zero.
    constant = [sample for sample in by_reason.get(CONSTANT, []) if sample.args]
    checks += [("constant", sample, sample.itself) for sample in constant[:1]]
    results = []
    for table, sample, kernel in checks:
        for seed in range(seeds):
            said = outcome_of(
                kernel, sample.itself, sample.args, inplace=sample.written(), seed=seed
            )
            shapes = [list(x.shape) for x in sample.args]
            results.append((table, f"{sample.name} {shapes}, seed {seed}", *said))
    signal.alarm(0)
    return results, Counter({reason: len(samples) for reason, samples in by_reason.items()})


def judged(names: list[str], seeds: int) -> Iterator[tuple[list[Result], Counter[str]]]:
    """In a child process, since a probe may make torch abort or hang."""
    left, context = iter(names), multiprocessing.get_context("fork")
    while True:
        with ProcessPoolExecutor(1, context, faulthandler.enable) as pool:
            try:
                for name in left:
                    yield pool.submit(judge, name, seeds).result()
                return
            except BrokenProcessPool:
                yield [("itself", name, Outcome.CRASHED, "The process died or hung.")], Counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns, such as 'linalg.*'")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, help="take every nth operation")
    options = parser.parse_args()
    names = [name for name in OPERATIONS if any(fnmatch(name, part) for part in options.names)]
    make_checks_quick()
    tallies, left_out = defaultdict[str, Tally](Tally), Counter[str]()
    for results, reasons in judged(names[:: options.every], options.seeds):
        left_out += reasons
        for table, sample, outcome, message in results:
            if table == "constant" and outcome is Outcome.BAD_REFERENCE:
                tallies[table].right[outcome] += 1
            else:
                tallies[table].add(f"{table}, {sample}", True, outcome, message)
    for reason, count in left_out.most_common():
        print(f"left out, of all samples: {count} where {reason}")
    print(f"constant results, where a bad reference is no fault: {tallies['constant']}")
    print(f"against itself: {tallies['itself']}")
    print(f"its decomposition: {tallies['decomposition']}")


if __name__ == "__main__":
    main()
