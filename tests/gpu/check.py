"""`make gpu-check`: all that must be right on a GPU, within 8 minutes.

It needs torch, NumPy and pytest. Rows go straight to files, so a step that is cut short keeps them.
"""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path[:0] = [str(ROOT / "lanes"), str(HERE)]

import findings  # noqa: E402

from lanekit.host import cpu, memory  # noqa: E402
from lanekit.host.lock import HardwareLock  # noqa: E402
from lanekit.kinds.catalogue import SUITES  # noqa: E402

LIMIT_S = 450  # which leaves time to end the last step
BATTERY = SUITES["battery"]
# On an H100 these should take from about 2 µs to 10 ms.
TIMED = ["copy_f32_1k", "copy_f32_1m", *(f"matmul_f32_{n}" for n in (512, 1024, 2048, 4096, 6400))]
TURNS = ["matmul_f32_1024", "6"]  # and the rounds
TESTS = [str(HERE / "test_gpu.py")]
TINYGRAD = SUITES["quick"]
TORCHLANE = [ROOT / "lanes/torchlane.py", "--device", "cuda"]


class Check:
    """Each step returns lines for the report, each with whether all was well."""

    def __init__(self, folder):
        self.folder, self.deadline, self._running = folder, 0.0, set()

    def run(self, arguments, output, **env):
        """Return the exit status, or None if the time ran out."""
        if time.monotonic() >= self.deadline:
            return None
        paths = filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "lanes"), str(ROOT)])
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **env}
        with open(self.folder / output, "ab") as out, open(self.folder / "log.txt", "ab") as log:
            command = [sys.executable, *arguments]
            process = subprocess.Popen(command, stdout=out, stderr=log, cwd=ROOT, env=env)
        self._running.add(process)
        try:
            return process.wait(self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return None
        finally:
            _end(process)
            self._running.discard(process)

    def rows(self, name):
        path = self.folder / name
        lines = path.read_text().split("\n")[:-1] if path.exists() else []  # the last may be cut
        return [json.loads(line) for line in lines]

    def battery(self):
        self.run([*TORCHLANE, *BATTERY, "--budget", "0.3"], "battery.jsonl")
        return findings.verified("f32, eager", self.rows("battery.jsonl"), BATTERY)

    def other_batteries(self):
        """Compiling and float64 take most of their time, so they run side by side."""
        modes = [(m, d) for m in ("compile", "graph", "eager") for d in ("f32", "bf16")]
        modes.remove(("eager", "f32"))
        at_once = max(1, min(5, cpu.usable_cores() // 2, memory.available_bytes() >> 33))
        threads = max(1, cpu.usable_cores() // at_once)

        def names(dtype):
            return [name.replace("f32", dtype) for name in BATTERY]

        def lane(own):
            flags = ["--mode", own[0], "--budget", "0.05", "--threads", str(threads)]
            command = [*TORCHLANE, *names(own[1]), *flags, "--label", " ".join(own)]
            return self.run(command, "side-by-side.jsonl", TORCHINDUCTOR_COMPILE_THREADS="1")

        lock = HardwareLock()
        if at_once > 1:
            lock.acquire("make gpu-check, side by side")  # so that all their rows say `busy`
        with ThreadPoolExecutor(at_once) as pool:
            try:
                statuses = list(pool.map(lane, modes))
            except KeyboardInterrupt:
                self.deadline = 0.0
                for process in list(self._running):
                    _end(process)
                raise
        lock.release()
        for own, status in zip(modes, statuses):
            if status == 3:  # the GPU takes one process at a time
                lane(own)
        rows = self.rows("side-by-side.jsonl")
        for mode, dtype in modes:
            own = findings.labelled(rows, f"{mode} {dtype}")
            yield from findings.verified(f"{dtype}, {mode}", own, names(dtype))

    def timers(self):
        self.run([*TORCHLANE, *TIMED, "--budget", "0.4"], "timers.jsonl")
        self.run([HERE / "other_timers.py", *TIMED], "other-timers.jsonl")
        return findings.timers(self.rows("timers.jsonl"), self.rows("other-timers.jsonl"), TIMED)

    def turns(self):
        self.run([HERE / "turns.py", *TURNS], "turns.jsonl")
        return findings.turns(self.rows("turns.jsonl"))

    def triton(self):
        return self._pytest([HERE / "test_triton.py"])

    def tests(self):
        return self._pytest(TESTS)

    def tinygrad(self):
        """It chooses its own device, which must be torch's."""
        self.run([ROOT / "lanes/tinylane.py", *TINYGRAD, "--budget", "0.2"], "tiny.jsonl")
        rows = self.rows("tiny.jsonl")
        yield from findings.same_device(rows, self.rows("battery.jsonl"))
        yield from findings.verified("quick suite", rows, TINYGRAD)

    def _pytest(self, paths):
        log = self.folder / "log.txt"
        before = log.stat().st_size if log.exists() else 0
        status = self.run(
            ["-m", "pytest", "--verbosity=1", "--color=no", "-p", "no:cacheprovider", *paths],
            log.name,
        )
        return findings.tests(log.read_bytes()[before:].decode(errors="replace"), status)


# Each with the seconds that it is expected to take, and a module that it needs.
STEPS = [
    ("The battery", Check.battery, 60, "torch"),
    ("kernel_ns beside other timers, in µs", Check.timers, 50, "torch"),
    ("The other batteries", Check.other_batteries, 140, "torch"),
    ("Paired turns", Check.turns, 60, "torch"),
    ("versus.check on Triton kernels", Check.triton, 20, "triton"),
    ("The GPU tests", Check.tests, 90, "pytest"),
    ("tinygrad", Check.tinygrad, 30, "tinygrad"),
]
_KEPT = 0.7  # of a later step's time, whatever the earlier ones take


def _end(process):
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()


def why_no_gpu():
    code = "from lanekit.devices.torch.choice import choose; choose('cuda')"
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "lanes")])
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    return done.stderr.strip().rpartition("\n")[2].partition(": ")[2] if done.returncode else None


def main(folder):
    began = time.monotonic()
    if (cause := why_no_gpu()) is not None:
        print(f"{sys.executable} has no GPU: {cause}\nGPU_PYTHON= names another.", file=sys.stderr)
        return 3
    folder.mkdir(parents=True)
    check, faults = Check(folder), 0

    def report(text):
        print(text, flush=True)
        with open(folder / "report.txt", "a", encoding="utf-8") as file:
            print(text, file=file)

    report(f"Rows, this report and log.txt go to {folder}")
    missing = [own for own in STEPS if not importlib.util.find_spec(own[3])]
    steps = [own for own in STEPS if own not in missing]
    for number, (title, step, *_) in enumerate(steps):
        report(f"\n{title} (at {time.monotonic() - began:.0f} s)")
        check.deadline = began + LIMIT_S - _KEPT * sum(own[2] for own in steps[number + 1 :])
        for text, is_well in step(check):
            report(f"{' ' if is_well else '!'} {text}")
            faults += not is_well
    for title, _, _, module in missing:
        report(f"\nNot run, for want of {module}: {title}")
    report(f"\nLines marked ! after {time.monotonic() - began:.0f} s: {faults}")
    return int(faults > 0)


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]).resolve()))
    except KeyboardInterrupt:
        sys.exit(130)
