"""`make gpu-check`: the battery, the GPU tests and tinygrad's quick suite, within 8 minutes."""

import contextlib
import importlib.util
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEADLINE = time.monotonic() + 460


def step(arguments, output=None):
    with open(output, "wb") if output else contextlib.nullcontext() as file:
        process = subprocess.Popen([sys.executable, *arguments], stdout=file, cwd=ROOT)
        try:
            return process.wait(max(0, DEADLINE - time.monotonic()))
        except subprocess.TimeoutExpired:
            print(f"out of time in {arguments[0]}", file=sys.stderr)
            process.send_signal(signal.SIGINT)
            return process.wait() or 1


def main(folder):
    folder.mkdir(parents=True)
    rows = folder / "torch.jsonl"
    statuses = [step(["lanes/torchlane.py", "--device", "cuda", "--budget", "0.3"], rows)]
    if statuses == [3]:
        rows.unlink()
        folder.rmdir()
        return 3
    statuses.append(step(["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/gpu"]))
    if importlib.util.find_spec("tinygrad"):
        arguments = ["lanes/tinylane.py", "quick", "--device", "cuda", "--budget", "0.2"]
        statuses.append(step(arguments, folder / "tiny.jsonl"))
    print(f"Rows are in {folder}", file=sys.stderr)
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
