"""KernelBench's levels 1 and 2: each problem against itself, and a sample against torch.compile.

KERNELBENCH names a clone of github.com/ScalingIntelligence/KernelBench. An argument picks one part.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

LEVELS = (1, 2)


def write_copies(problems: Path, folder: Path) -> None:
    """Each problem as its own solution, under the name that KernelBench would give it."""
    for level in LEVELS:
        for path in (problems / f"level{level}").glob("*.py"):
            name = f"level_{level}_problem_{path.name.partition('_')[0]}_sample_0_kernel.py"
            (folder / name).write_text(re.sub(r"\bModel\b", "ModelNew", path.read_text()))


def main() -> None:
    if not (clone := os.environ.get("KERNELBENCH")):
        print("Skipped: set KERNELBENCH to a clone of ScalingIntelligence/KernelBench.")
        return
    problems = Path(clone, "KernelBench").resolve()
    levels = [word for level in LEVELS for word in ("-w", str(problems / f"level{level}"))]
    parts = {
        "all": ["check", "copies", "--fit", "64MB", "--threads", "1"],
        "sample": [
            *("run", "torch", "copies", "torch --mode compile"),
            *("--fit", "16MB", "--shard", "3/7", "--rounds", "3", "--budget", "0.2"),
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "copies").mkdir()
        write_copies(problems, Path(folder, "copies"))
        for part in sys.argv[1:] or parts:
            subprocess.run([sys.executable, "-m", "versus", *parts[part], *levels], cwd=folder)


if __name__ == "__main__":
    main()
