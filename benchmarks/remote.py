"""What ssh adds to a run, against a real sshd on loopback."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import ROOT, versus_run

LANE = "examples/numpy_lane.py"


def main() -> None:
    sys.path.append(str(ROOT / "tests"))
    sshd = importlib.import_module("support.servers").sshd
    with (
        tempfile.TemporaryDirectory() as folder,
        sshd(Path(folder), Path(sys.executable).parent) as env,
    ):
        os.environ.update(env)
        pairs = [
            [
                versus_run(lane, lane, "-w", "matmul_f32_128", "--rounds", "6", "--budget", "0.1")[
                    1
                ]
                for lane in (LANE, f"{LANE}@box")
            ]
            for _ in range(9)
        ]
    local, extra = median(here for here, _ in pairs), median(there - here for here, there in pairs)
    print(f"a local run takes {local:.2f} s, and over ssh {extra:+.2f} s")


if __name__ == "__main__":
    main()
