"""Does `versus run` see 2%? Beside whole-process alternation and pyperf, given the same time."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from statistics import median

import pyperf

from harness import ROOT, latency_row, timed, versus_run

REPEAT = "benchmarks/lanes/repeat.py"
NEIGHBOUR = """
import random, time
random.seed(1)
while True:
    end = time.monotonic() + random.expovariate(1 / 0.2)
    while time.monotonic() < end:
        bytes(1 << 22)
    time.sleep(random.expovariate(1 / 0.2))
"""
Trial = tuple[str, float, float, float]  # verdict, ratio, half the interval, seconds


def paired(repeat: int, *options: str) -> Trial:
    contenders = [f"{REPEAT} --repeat {count}" for count in (50, repeat)]
    (_, line), seconds = versus_run(*contenders, "-w", "matmul_f32_96", "--rounds", "6", *options)
    half = (float(line["ratio_high"]) - float(line["ratio_low"])) / 2
    return line["verdict"], float(line["ratio"]), half, seconds


def by_pyperf(repeat: int) -> Trial:
    setup = (
        "import numpy as np; from lanes.repeat import repeated; "
        "a, b, out = np.random.rand(3, 96, 96).astype('float32')"
    )
    runs: list[pyperf.Benchmark] = []
    seconds = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for count in (50, repeat):
            path = f"{folder}/{len(runs)}.json"
            options = ["-p", "6", "-n", "5", "-l", "96", "-o", path, "-s", setup]
            command = [
                sys.executable,
                "-m",
                "pyperf",
                "timeit",
                *options,
                f"repeated({count}, a, b, out)",
            ]
            seconds += timed(command, cwd=ROOT / "benchmarks")[1]
            runs.append(pyperf.Benchmark.load(path))
    significant, t = pyperf._utils.is_significant(runs[1].get_values(), runs[0].get_values())
    ratio = runs[1].mean() / runs[0].mean()
    verdict = "unclear" if not significant else "slower" if ratio > 1 else "faster"
    return verdict, ratio, abs(2 * (ratio - 1) / t), seconds


@contextlib.contextmanager
def bursty_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


def tally(name: str, count: int, trial: Callable[[int], Trial]) -> None:
    equal, more = zip(*((trial(50), trial(51)) for _ in range(count)))
    different = sum(verdict in ("faster", "slower") for verdict, *_ in equal)
    verdicts, ratios, halves, seconds = zip(*more)
    print(
        f"{name}: equal work called different {different}/{count}; 2% more called slower "
        f"{verdicts.count('slower')}/{count}, "
        f"read as {min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%}, "
        f"median interval ±{median(halves):.2%}; {median(seconds):.1f} s each, "
        f"at most {max(seconds):.1f}",
        flush=True,
    )


def threads() -> None:
    alone, in_turns = [], []
    for _ in range(12):
        alone.append(latency_row("lanes/torchlane.py", "matmul_f32_512")["median_ns"])
        lines, _ = versus_run("torch", "torch", "-w", "matmul_f32_512", "--rounds", "1")
        in_turns.append(int(lines[0]["median_ns"]))
    ratio = median(ours / theirs for ours, theirs in zip(in_turns, alone))
    print(
        "torch on all threads, in turns over alone: "
        f"{ratio:.3f} ({median(alone) / 1e6:.2f} ms alone)"
    )


def main(trials: int = 40) -> None:
    few = max(1, trials // 4)
    tally("turns", trials, paired)
    with bursty_neighbour():
        tally("turns beside a bursty neighbour", few, paired)
    tally("whole processes", few, lambda repeat: paired(repeat, "--alternate", "--budget", "0.65"))
    tally("pyperf", few, by_pyperf)
    threads()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
