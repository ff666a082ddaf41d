"""What `versus.check` says of a kernel, for the benchmarks that ask it thousands of times."""

from __future__ import annotations

import warnings
from collections import Counter
from enum import Enum
from typing import Any

import pytest
import torch

import versus
from harness import test_support

_patches = pytest.MonkeyPatch()


class Outcome(Enum):
    PASSED = "passed"
    REFUSED = "refused"
    BAD_REFERENCE = "bad reference"
    CRASHED = "crashed"


def make_checks_quick(with_repeats: bool = False) -> None:
    """One thread, and by default only the first few of the repeated calls that look for races."""
    torch.set_num_threads(1)
    _patches.undo()
    if not with_repeats:
        test_support("checking").spare_repeats(_patches)
    warnings.simplefilter("ignore")


def outcome_of(kernel: Any, reference: Any, args: Any, **keywords: Any) -> tuple[Outcome, str]:
    """With its message. What the kernel itself raises is a refusal, and not a crash."""
    raised = []

    def watched(*given: Any) -> Any:
        try:
            return kernel(*given)
        except Exception as error:
            raised.append(error)
            raise

    # A wrapper would hide a module's weights.
    is_module = isinstance(kernel, torch.nn.Module)
    try:
        checked = versus.check(kernel if is_module else watched, reference, args, **keywords)
    except versus.WrongResult as wrong:
        return Outcome.REFUSED, str(wrong)
    except versus.BadReference as bad:
        return Outcome.BAD_REFERENCE, str(bad)
    except Exception as error:
        outcome = Outcome.REFUSED if error in raised else Outcome.CRASHED
        return outcome, f"{type(error).__name__}: {error}"
    return Outcome.PASSED, ", ".join(flag["name"] for flag in checked.flags)


class Tally:
    """Prints each misjudged kernel as it is added."""

    def __init__(self) -> None:
        self.right, self.wrong = Counter[Outcome](), Counter[Outcome]()

    def add(self, name: str, is_right: bool, outcome: Outcome, message: str) -> None:
        (self.right if is_right else self.wrong)[outcome] += 1
        if outcome is not (Outcome.PASSED if is_right else Outcome.REFUSED):
            label = "right" if is_right else "wrong"
            print(f"  {name} ({label}): {outcome.value}. {message}".rstrip(), flush=True)

    def __str__(self) -> str:
        sides = (("right", self.right), ("wrong", self.wrong))
        return "; ".join(
            f"of {counts.total()} {label} kernels, {shares(counts)}"
            for label, counts in sides
            if counts
        )


def shares(counts: Counter[Outcome]) -> str:
    return ", ".join(
        f"{counts[outcome]} {outcome.value} ({counts[outcome] / counts.total():.1%})"
        for outcome in Outcome
        if counts[outcome] or outcome in (Outcome.PASSED, Outcome.REFUSED)
    )
