"""Is a right kernel ever refused? Every lane and dtype at awkward shapes, with nothing timed.

python benchmarks/shapes.py [SEEDS [LANE...]] prints each refusal, then the counts for each lane.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable

import asmlane
import tinylane
import torchlane
from harness import test_support
from lanekit import Lane

shapes = test_support("shapes")

SEEDS = 5
CPU = ("--device", "cpu")
LANES: dict[str, tuple[Callable[[], Iterable[Lane]], tuple[str, ...]]] = {
    "numpy": (shapes.numpy_lanes, ()),
    "asm": (lambda: [asmlane.lane], ()),
    "torch": (lambda: [torchlane.lane], CPU),
    "tinygrad": (lambda: [tinylane.lane], CPU),
}


def sweep(title: str, seeds: range) -> str:
    lanes, argv = LANES[title]
    checks = refusals = unbuilt = 0
    for lane in lanes():
        for name in shapes.workloads_of(lane):
            for seed in seeds:
                try:
                    note = shapes.refusal(lane, name, seed, argv)
                except RuntimeError as error:  # the framework's own, which a lane makes a row of
                    unbuilt += 1
                    print(f"  {title}, {name} did not run: {error}", flush=True)
                    break
                checks += note is not None
                if note:
                    refusals += 1
                    print(f"  {note}", flush=True)
    return f"{title}: {refusals} refusals in {checks} checks; {unbuilt} workloads did not run"


def main() -> None:
    seeds = int(sys.argv[1]) if sys.argv[1:] else SEEDS
    for title in sys.argv[2:] or LANES:
        print(sweep(title, range(seeds)), flush=True)


if __name__ == "__main__":
    main()
