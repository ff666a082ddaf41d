"""A lane's options, parsed once."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

Number = TypeVar("Number", int, float)


DEFAULT_BUDGET_S = 1.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options that all lanes share. `--help` describes each."""

    workloads: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()  # --set and --fit, for KernelBench problems
    fit: str | None = None
    list_only: bool = False
    threads: int = 1
    label: str | None = None
    protocol: str = "adaptive"
    warmup: int | None = None
    samples: int | None = None
    budget_s: float = DEFAULT_BUDGET_S
    timeout_s: float = 60.0
    cold: bool = False
    turn_ns: int = 10_000_000  # short enough that a machine's bursts of noise span several turns
    seed: int | None = None
    raw: bool = False
    ceilings: bool = False
    dump_kernels: str | None = None
    trace: str | None = None
    event_log: str | None = None
    ok_only: bool = False


def at_least(convert: Callable[[str], Number], least: Number) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        try:
            value = convert(text)
        except ValueError:
            value = None
        if value is None or not least <= value < math.inf:
            what = "a whole number" if convert is int else "a number"
            raise argparse.ArgumentTypeError(f"{text!r} is not {what} of at least {least}")
        return value

    return parse
