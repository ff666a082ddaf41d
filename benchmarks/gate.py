"""How often does unchanged code pass the gate, and how soon?

python gate.py [--trials N] [--lane LANE] [-w WORKLOAD] [--percent PERCENT] [--keep FOLDER]
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import ROOT, VERSUS


def trial(lane: str, workloads: str, percent: str, out: Path) -> tuple[bool, float]:
    """Whether the lane passed against itself, and in how many seconds."""
    command = [*VERSUS, "run", lane, lane, "-w", workloads, "--fail-if-slower", percent]
    command += ["--out", str(out), "--format", "json", "--metric", "latency_ns"]
    began = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if not done.stdout:  # a gate that does not pass exits with 1
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stderr}")
    report = json.loads(done.stdout)
    gate, longest = report["gate"], max(report["results"], key=lambda result: result["runs"])
    print(
        f"{out.name}: {gate['verdict']} in {seconds:.0f} s; "
        f"{longest['workload']} took the most rounds, {longest['runs']}",
        *gate["failures"],
        *gate["doubts"],
        sep="\n  ",
        flush=True,
    )
    return done.returncode == 0, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--lane", default="torch")
    parser.add_argument("-w", "--workload", default="quick")
    parser.add_argument("--percent", default="5")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep each trial's rows here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        trials = [
            trial(options.lane, options.workload, options.percent, folder / f"trial-{number + 1}")
            for number in range(options.trials)
        ]
    passed, seconds = zip(*trials)
    print(
        f"unchanged {options.lane} passes a gate of {options.percent}% on {options.workload}: "
        f"{sum(passed)} of {len(trials)}; {median(seconds):.0f} s, at most {max(seconds):.0f}"
    )


if __name__ == "__main__":
    main()
