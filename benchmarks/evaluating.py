"""How soon does the evaluator give a verdict, beside `versus run` of the release? Is it fair?

python evaluating.py [FIGURE...] [--trials N]

KERNELBENCH names a clone of github.com/ScalingIntelligence/KernelBench.
"""

import argparse
import math
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

import versus
from releases import Checkout, released

PROBLEMS = ("level1/19_ReLU.py", "level1/23_Softmax.py", "level2/12_Gemm_Multiply_LeakyReLU.py")
RIGHT = "class ModelNew(Model):\n    def forward(self, x):\n        return super().forward(x)\n"
SOLUTIONS = {
    "right": RIGHT,
    "wrong on the given inputs": RIGHT.replace("forward(x)\n", "forward(x) * 1.01\n"),
    "wrong only on a probe": RIGHT.replace("forward(x)\n", "forward(x.abs())\n"),
    "does not parse": RIGHT.replace("(x)\n", "(x\n"),
}
FIT = "16MB"


@dataclass(frozen=True)
class Figures:
    problems: list[Path]
    release: Checkout
    trials: int | None

    def verdicts(self) -> None:
        """Each run of the release stands between evaluations, so that both meet the same noise."""
        with versus.Evaluator(fit=FIT) as evaluator, tempfile.TemporaryDirectory() as folder:
            for problem in self.problems:
                print(f"{problem.stem}: first, {_timed(evaluator, problem, RIGHT)[1]:.1f} s")
                for name, text in SOLUTIONS.items():
                    (solution := Path(folder, "solution.py")).write_text(text)
                    words = ("torch", str(solution), "-w", str(problem), "--fit", FIT)
                    count = self.trials or 3
                    now = [_timed(evaluator, problem, text) for _ in range(count)]
                    then_s = self.release.run(*words, "--precision", "3").seconds
                    now += [_timed(evaluator, problem, text) for _ in range(count)]
                    now_s, statuses = median(s for _, s in now), {x.status for x, _ in now}
                    print(
                        f"  {name} ({', '.join(statuses)}): {now_s:.3g} s, and released "
                        f"{then_s:.1f} s; 1/{then_s / now_s:.1f} of the time",
                        flush=True,
                    )

    def equal_work(self) -> None:
        trials, found = self.trials or 102, []
        with versus.Evaluator(fit=FIT) as evaluator:
            for problem in self.problems:
                evaluator.evaluate(problem, RIGHT)
                timed = [_timed(evaluator, problem, RIGHT) for _ in range(trials // 3)]
                bounds = [(x.low, x.high) for x, _ in timed if x.low and x.high]
                found += [not low <= 1 <= high for low, high in bounds]
                print(
                    f"{problem.stem}: {len(bounds)} of {len(timed)} timed, "
                    f"±{median(math.sqrt(high / low) - 1 for low, high in bounds):.1%} "
                    f"in {median(s for _, s in timed):.2f} s",
                    flush=True,
                )
        print(f"equal work called different: {sum(found)} of {len(found)}")

    def flat(self) -> None:
        """One solution in 20 is right, and so timed. The rest are wrong, or end badly."""
        bodies = ["x * 2", "1 / 0", "__import__('os').abort()", "x.abs() + 1", "exit()"] * 4
        texts = [RIGHT, *(RIGHT.replace("super().forward(x)", body) for body in bodies[1:])]
        with versus.Evaluator(fit="1MB") as evaluator:
            for hundred in range((self.trials or 1000) // 100):
                evaluator.map((self.problems[1], text) for text in texts * 5)
                everyone = [me := psutil.Process(), *me.children(recursive=True)]
                print(
                    f"after {100 * hundred + 100}: {me.memory_info().rss / 1e6:.0f} MB and "
                    f"{me.num_fds()} files; {len(everyone)} processes with "
                    f"{sum(x.memory_full_info().uss for x in everyone) / 1e6:.0f} MB of their own",
                    flush=True,
                )


def _timed(
    evaluator: versus.Evaluator, problem: Path, solution: str
) -> tuple[versus.Evaluation, float]:
    began = time.perf_counter()
    return evaluator.evaluate(problem, solution), time.perf_counter() - began


def main() -> None:
    names = [name for name in vars(Figures) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=", ".join(names))
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    if not (clone := os.environ.get("KERNELBENCH")):
        print("Skipped: set KERNELBENCH to a clone of ScalingIntelligence/KernelBench.")
        return
    problems = [Path(clone, "KernelBench", name).resolve() for name in PROBLEMS]
    with released() as release:
        figures = Figures(problems, release, options.trials)
        for name in options.figures or names:
            getattr(figures, name)()


if __name__ == "__main__":
    main()
