"""Running the product as a user does, for the benchmarks."""

from __future__ import annotations

import csv
import importlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
VERSUS = [sys.executable, "-m", "versus"]


def test_support(name: str) -> Any:
    """A module of tests/support, which has the tables of kernels."""
    if str(ROOT / "tests") not in sys.path:
        sys.path.append(str(ROOT / "tests"))
    return importlib.import_module(f"support.{name}")


def timed(command: list[str], **settings: Any) -> tuple[str, float]:
    """What `command` prints, and the seconds that it takes."""
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    if done.returncode:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout, time.perf_counter() - began


def latency_row(script: str, *arguments: str) -> dict[str, Any]:
    printed, _ = timed([sys.executable, str(ROOT / script), *arguments])
    rows: list[dict[str, Any]] = [json.loads(line) for line in printed.splitlines()]
    return next(row for row in rows if row.get("metric") == "latency_ns")


def versus_run(*arguments: str) -> tuple[list[dict[str, str]], float]:
    """The latency lines of the CSV, and the seconds that the whole command takes."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--out", folder, "--format", "csv", "--metric", "latency_ns"]
        printed, seconds = timed([*VERSUS, "run", *arguments, *options], cwd=ROOT)
    return list(csv.DictReader(io.StringIO(printed))), seconds
