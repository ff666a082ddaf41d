"""How soon does `versus run` know the answer? Each figure stands beside the last release's.

python deciding.py [FIGURE...] [--trials N] [--released-trials N]
"""

from __future__ import annotations

import argparse
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

from harness import ROOT
from releases import Checkout, Run, released

MIXED = (
    "matmul_f32_256,reduce_f32_1m,softmax_f32_256x512,layernorm_f32_256x512,attention_f32_256x64"
)
REPEAT, SLOWED = (ROOT / "benchmarks/lanes" / name for name in ("repeat.py", "slowed.py"))


@dataclass(frozen=True)
class Figures:
    now: Checkout
    released: Checkout
    trials: int | None
    released_trials: int | None

    def mixed(self) -> None:
        words, pairs = ("torch", "asm", "-w", MIXED), []
        for _ in range(self.trials or 4):
            then = self.released.run(*words)
            pairs.append((self.now.run(*words, "--time-limit", f"{then.seconds - 1}"), then))
        _compare_widths("torch against asm, in equal time", pairs)

    def make_versus(self) -> None:
        pairs = [
            (self.now.make_versus(), self.released.make_versus()) for _ in range(self.trials or 3)
        ]
        _compare_widths("make versus", pairs)

    def two_percent(self) -> None:
        words = (str(REPEAT), f"{REPEAT} --repeat 51", "-w", "matmul_f32_96")
        self._count("2% more work called slower", 40, words, _has_verdict("slower"), truth=1.02)

    def equal_numpy(self) -> None:
        words = (str(REPEAT), str(REPEAT), "-w", "matmul_f32_96")
        self._count("equal NumPy called different", 40, words, _has_verdict("slower", "faster"), 1)

    def equal_torch(self) -> None:
        words = ("torch", "torch", "-w", "matmul_f32_256", "--threads", "2")
        self._count("equal torch called different", 40, words, _has_verdict("slower", "faster"), 1)

    def forks(self) -> None:
        """A fork must be neither quicker nor slower than a process that made its own imports."""
        words = ("VERSUS_FORK=0 torch", "torch", "-w", MIXED, "--rounds", "12", "--budget", "0.07")
        ratios = [ratio for _ in range(self.trials or 4) for ratio in self.now.run(*words).ratios]
        covered = sum(r["ratio_low"] <= 1 <= r["ratio_high"] for r in ratios)
        mean = geometric_mean(r["ratio"] for r in ratios)
        print(
            f"forks over fresh processes: {mean:.3f}; {covered} of {len(ratios)} intervals hold 1"
        )

    def gate(self) -> None:
        def is_caught(run: Run) -> bool:
            return ["reduce_f32_1m" in text for text in run.report["gate"]["failures"]] == [True]

        words = (str(SLOWED), f"PERCENT=10 {SLOWED}", "-w", "quick", "--fail-if-slower", "3")
        self._count("one of 13 workloads 10% slower, caught alone", 20, words, is_caught)

    def large(self) -> None:
        words = ("torch", "asm", "-w", "matmul_f32_4096", "--rounds", "6")
        now, then = (side.run(*words) for side in (self.now, self.released))
        now_s, then_s = (run.seconds - run.sampling_s for run in (now, then))
        print(
            f"outside sampling at 4096: {now_s:.0f} s, and released {then_s:.0f} s; "
            f"{now_s / then_s:.2f} of the time"
        )

    def _count(
        self,
        name: str,
        usual: int,
        words: tuple[str, ...],
        is_hit: Callable[[Run], bool],
        truth: float | None = None,
    ) -> None:
        """The released commit's trials are spread among today's, so both meet the same noise."""
        trials = self.trials or usual
        fewer = self.released_trials or trials
        runs: dict[str, list[Run]] = {self.now.name: [], self.released.name: []}
        for number in range(trials):
            due = number * fewer % trials < fewer
            for side in (self.now, self.released) if due else (self.now,):
                runs[side.name].append(side.run(*words))
        for whose, own in runs.items():
            seconds = [run.seconds for run in own]
            text = (
                f"{name}, {whose}: {sum(map(is_hit, own))} of {len(own)}; "
                f"±{median(run.half_width for run in own):.2%}; "
                f"{median(seconds):.1f} s, at most {max(seconds):.1f}"
            )
            if truth:
                ratios = [ratio for run in own for ratio in run.ratios]
                covered = sum(r["ratio_low"] <= truth <= r["ratio_high"] for r in ratios)
                text += f"; {covered} of {len(ratios)} intervals hold {truth}"
            print(text, flush=True)


def _has_verdict(*verdicts: str) -> Callable[[Run], bool]:
    return lambda run: run.ratios[0]["verdict"] in verdicts


def _compare_widths(name: str, pairs: list[tuple[Run, Run]]) -> None:
    for now, then in pairs:
        print(
            f"{name}: ±{now.half_width:.1%} in {now.seconds:.0f} s, "
            f"and released ±{then.half_width:.1%} in {then.seconds:.0f} s"
        )
    width = median(now.half_width / then.half_width for now, then in pairs)
    seconds = median(now.seconds / then.seconds for now, then in pairs)
    now_agreed, then_agreed = (
        [
            _agree(*both)
            for first, second in itertools.combinations(runs, 2)
            for both in zip(first.ratios, second.ratios)
        ]
        for runs in zip(*pairs)
    )
    print(
        f"{name}: {width:.2f} of the interval in {seconds:.2f} of the time; "
        f"separate runs agree within their intervals in {sum(now_agreed)} of {len(now_agreed)}, "
        f"and released in {sum(then_agreed)} of {len(then_agreed)}",
        flush=True,
    )


def _agree(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """As two 95% intervals on one true ratio do 95% of the time."""
    halves = (math.log(own["ratio_high"] / own["ratio"]) for own in (first, second))
    return abs(math.log(first["ratio"] / second["ratio"])) <= math.hypot(*halves)


def main() -> None:
    names = [name for name in vars(Figures) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=", ".join(names))
    parser.add_argument("--trials", type=int)
    parser.add_argument("--released-trials", type=int)
    options = parser.parse_args()
    with released() as release:
        figures = Figures(
            Checkout("now", ROOT).warmed(), release, options.trials, options.released_trials
        )
        for name in options.figures or names:
            getattr(figures, name)()


if __name__ == "__main__":
    main()
