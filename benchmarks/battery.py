"""The torch battery on CPU under both protocols: time, and peak memory of all its processes."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time

import psutil

from harness import ROOT
from lanekit.host.files import field, read


def run(protocol: str) -> tuple[float, float]:
    command = [sys.executable, str(ROOT / "lanes/torchlane.py"), "--device", "cpu"]
    began, peak_kb = time.perf_counter(), 0
    lane = subprocess.Popen(
        [*command, "--protocol", protocol], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    # A worker resets its high-water mark for each workload, so the figure at exit is too low.
    while lane.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [lane.pid, *(child.pid for child in psutil.Process(lane.pid).children())]
            marks = (field(read(f"/proc/{pid}/status"), "VmHWM") or "0" for pid in family)
            peak_kb = max(peak_kb, sum(int(mark.split()[0]) for mark in marks))
        time.sleep(0.1)
    if lane.returncode:
        raise SystemExit(f"the {protocol} battery exited with {lane.returncode}")
    return time.perf_counter() - began, peak_kb * 1024 / 1e9


def main() -> None:
    (adaptive_s, adaptive_gb), (fixed_s, fixed_gb) = run("adaptive"), run("fixed")
    print(
        f"adaptive {adaptive_s:.0f} s in {adaptive_gb:.2f} GB; "
        f"fixed {fixed_s:.0f} s in {fixed_gb:.2f} GB"
    )
    print(f"adaptive takes 1/{fixed_s / adaptive_s:.1f} of the time")


if __name__ == "__main__":
    main()
