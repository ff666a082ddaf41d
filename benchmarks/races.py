"""How often a kernel that is wrong on 2% of its calls is refused, and what the checking costs."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import ROOT, timed

RUNS, PAIRS = 100, 10
LANE = ROOT / "benchmarks/lanes/racy.py"
# The same lane, with only the calls that the oracle itself judges.
WITHOUT_REPEATS = """
import runpy
from lanekit.verify.repeats import Repeats
Repeats._check = lambda *_: []
runpy.run_path({lane!r})["lane"].main()
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        without = Path(folder, "without.py")
        without.write_text(WITHOUT_REPEATS.format(lane=str(LANE)))
        for spin_us in (0, 1000):
            measure(["matmul_f32_48", "--spin-us", str(spin_us)], without)


def measure(arguments: list[str], without: Path) -> None:
    racy = [sys.executable, str(LANE), *arguments, "--share", "0.02"]
    runs = [subprocess.run(racy, capture_output=True, text=True) for _ in range(RUNS)]
    refused = sum('"status": "failed"' in run.stdout for run in runs)
    ratios, rows = [], []
    for _ in range(PAIRS):
        printed, seconds = timed([sys.executable, str(LANE), *arguments])
        ratios.append(seconds / timed([sys.executable, str(without), *arguments])[1])
        rows.append(json.loads(printed.splitlines()[2]))
    print(
        f"a call of {median(row['median_ns'] for row in rows) / 1000:.0f} µs: "
        f"refused {refused} of {RUNS}; {median(row['calls_checked'] for row in rows):.0f} calls "
        f"checked, for {median(ratios) - 1:+.1%} of run time"
    )


if __name__ == "__main__":
    main()
