"""`versus run` of this checkout and of the last release, for figures that stand side by side."""

import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from harness import ROOT, timed

RELEASED = "0edd995"


@dataclass(frozen=True)
class Run:
    report: dict[str, Any]
    seconds: float

    @property
    def ratios(self) -> list[dict[str, Any]]:
        results = self.report["results"]
        return [own for own in results if own["metric"] == "latency_ns" and own["ratio_low"]]

    @property
    def half_width(self) -> float:
        return median(math.sqrt(own["ratio_high"] / own["ratio_low"]) - 1 for own in self.ratios)

    @property
    def sampling_s(self) -> float:
        """On a CPU, the other two metrics repeat the latency's samples."""
        metrics = ("latency_ns", "pipeline_ns")
        rows = (row for own in self.report["results"] for row in own["rows"])
        sampled = (row for row in rows if row["metric"] in metrics)
        return float(sum(r["samples"] * r["median_ns"] * r.get("depth", 1) for r in sampled) / 1e9)


@dataclass(frozen=True)
class Checkout:
    name: str
    folder: Path

    def run(self, *arguments: str) -> Run:
        paths = os.pathsep.join(map(str, (self.folder, self.folder / "lanes")))
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "versus", "run", *arguments]
            command += ["--out", out, "--format", "json"]
            began = time.perf_counter()
            env = {**os.environ, "PYTHONPATH": paths}
            done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        if not done.stdout:  # a gate that fails exits with 1
            raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stderr}")
        return Run(json.loads(done.stdout), time.perf_counter() - began)

    def make_versus(self) -> Run:
        recipe = (self.folder / "Makefile").read_text().partition("$(BIN)/versus run ")[2]
        # These are the lanes of a new .venv. A developer's has JAX too.
        return self.run("torch", "tiny", "asm", *recipe.partition("$(FLAGS)")[0].split())

    def warmed(self) -> "Checkout":
        """As after a user's first run."""
        timed(
            [sys.executable, "-m", "compileall", "-q", "lanes", "collate", "versus"],
            cwd=self.folder,
        )
        self.run("torch", "asm", "-w", "reduce_f32_9", "--rounds", "1", "--budget", "0.01")
        return self


@contextlib.contextmanager
def released() -> Iterator[Checkout]:
    with tempfile.TemporaryDirectory() as folder:
        timed(["git", "archive", RELEASED, "-o", f"{folder}/released.tar"], cwd=ROOT)
        timed(["tar", "-xf", "released.tar"], cwd=folder)
        yield Checkout("released", Path(folder)).warmed()
