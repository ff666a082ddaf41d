"""The processes of `make gpu-check`, each ended at its deadline."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from lanekit.host.programs import describe_exit, signal_group
from lanekit.model.redaction import known_secrets

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
_GRACE_S = 3

stopping = threading.Event()  # set on Ctrl-C, for the steps that run in other threads


@dataclass
class Step:
    """Rows go straight to `folder`, so that one which is cut short keeps them."""

    name: str
    python: str
    folder: Path
    scratch: Path  # for logs that may still hold secrets, and for the substitutes
    deadline: float
    env: dict = field(default_factory=dict)
    was_cut: bool = False  # some of it, for want of time

    @property
    def log(self):
        return self.scratch / f"{self.name}.txt"

    def run(self, *arguments, output=None):
        """Return the exit status, or None if the time ran out."""
        if self._is_over():
            return None
        paths = [self.scratch, os.environ.get("PYTHONPATH"), ROOT / "lanes", ROOT, ROOT / "tests"]
        path = os.pathsep.join(map(str, filter(None, paths)))
        with (
            open(self.log, "ab") as log,
            open(self.folder / output if output else self.log, "ab") as out,
        ):
            process = subprocess.Popen(
                [self.python, "-u", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                env={**os.environ, "PYTHONPATH": path, **self.env},
                start_new_session=True,
            )
        try:
            while process.poll() is None and not self._is_over():
                time.sleep(0.05)
            return process.poll()
        finally:
            signal_group(process, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_S)
            signal_group(process, signal.SIGKILL)  # and no waiting, for it may be stuck in a driver

    def rows(self, name):
        return _objects_in(self.folder / name)

    def tests(self, path):
        """Each test's last event, by name. One that was not reached has none."""
        events = self.scratch / f"{self.name}.events"
        events.touch()
        results, reached = {path.name: {}}, 0
        while True:
            status = self.run(HERE / "cases.py", path, events, self.deadline)
            for event in _objects_in(events):
                if "planned" in event:
                    results = {name: results.get(name, {}) for name in event["planned"]}
                if "test" in event and "outcome" not in results[event["test"]]:
                    results[event["test"]] = event
            for result in results.values():
                if result and "outcome" not in result:  # the process ended in this test
                    is_cut = status in (None, 1)
                    self.was_cut |= is_cut
                    result["outcome"] = "cut" if is_cut else "failed"
                    result["cause"] = (
                        "its time ran out" if is_cut else f"it {describe_exit(status)}"
                    )
            before, reached = reached, sum(map(bool, results.values()))
            if reached in (before, len(results)):
                self.was_cut |= status == 0 and reached < len(results)
                return results

    def keep_log(self):
        if self.log.exists():
            text = known_secrets().from_text(self.log.read_text("utf-8", errors="replace"))
            (self.folder / "logs").mkdir(exist_ok=True)
            (self.folder / "logs" / self.log.name).write_text(text, "utf-8")

    def _is_over(self):
        is_over = stopping.is_set() or time.monotonic() >= self.deadline
        self.was_cut |= is_over
        return is_over


def _objects_in(path):
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # the last may be cut
    return [json.loads(line) for line in lines if line.startswith(b"{")]
