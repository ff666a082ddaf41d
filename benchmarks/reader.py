"""Validating and joining a million rows, beside a plain json + jsonschema loop."""

from __future__ import annotations

import itertools
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from jsonschema import Draft202012Validator

from collate.read.validate import schema
from harness import ROOT, VERSUS, timed

ORIGINAL = ROOT / "fixtures/original-torch-cpu.jsonl"
JOIN = """
import sys, time
from collate import load
from lanekit.host.memory import peak_resident_bytes
began = time.perf_counter()
results = load(sys.argv[1])
lines = (line for metric in results.metrics for line in results.report(metric).lines)
joined = sum(cell.runs for line in lines for cell in line.cells)
print(time.perf_counter() - began, peak_resident_bytes(), joined)
"""
BASELINE_ROWS = 20_000  # the loop keeps no state, so its rate holds for any number


def write(path: Path, sample: Path, count: int) -> None:
    """Runs of 12 systems, made from a recorded stream by varying its times."""
    rng, rows = random.Random(0), [json.loads(line) for line in sample.read_text().splitlines()]
    with path.open("w") as file:
        for run in range(-(-count // len(rows))):
            for row in rows:
                shift = rng.randrange(10**6)
                times = {
                    key: row[key] + shift for key in ("median_ns", "p10_ns", "p90_ns") if key in row
                }
                stream = {"stream_id": f"s{run}"} if "stream_id" in row else {}
                print(json.dumps({**row, **times, **stream, "system": f"s{run % 12}"}), file=file)


def join(path: Path) -> list[float]:
    """Seconds, peak bytes, and measured rows joined."""
    printed, _ = timed([sys.executable, "-c", JOIN, str(path)], cwd=ROOT)
    return [float(word) for word in printed.split()]


def baseline_s_a_row(path: Path) -> float:
    validator, began = Draft202012Validator(schema()), time.perf_counter()
    with path.open() as file:
        for line in itertools.islice(file, BASELINE_ROWS):
            validator.validate(json.loads(line))
    return (time.perf_counter() - began) / BASELINE_ROWS


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.jsonl"), Path(folder, "large.jsonl")
        for sample in (ORIGINAL, ROOT / "fixtures/torch-cpu.jsonl"):
            write(small, sample, 100_000)
            write(large, sample, 1_000_000)
            trials = []
            for _ in range(3):  # side by side, for the machine's speed moves
                (tenth_s, _, _), (whole_s, peak, joined) = join(small), join(large)
                trials.append((whole_s, baseline_s_a_row(small) * 1e6 / whole_s, whole_s / tenth_s))
            seconds, speed, growth = map(median, zip(*trials))
            print(
                f"{sample.name}: {joined:.0f} joined in {seconds:.1f} s and {peak / 1e6:.0f} MB, "
                f"{speed:.1f}× the loop's speed; ten times the rows take {growth:.1f}× as long",
                flush=True,
            )
    seconds = [timed([*VERSUS, "collate", str(ORIGINAL)], cwd=ROOT)[1] for _ in range(15)]
    print(f"60 rows: {median(seconds):.2f} s")


if __name__ == "__main__":
    main()
