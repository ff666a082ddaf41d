"""A run's folder: run.json, a JSONL file for each contender, and the files that they made."""

from __future__ import annotations

import base64
import contextlib
import fcntl
import os
import re
import time
from dataclasses import replace
from pathlib import Path

from collate.read.sources import Reading, files_in, read_all
from lanekit.host.console import say, writing_to
from lanekit.host.pipes import write_all
from lanekit.host.signals import signals_held
from lanekit.model.agent_messages import FileChunk
from lanekit.model.errors import UsageError
from lanekit.model.goal import Goal
from lanekit.model.plan import Contender, Plan
from lanekit.model.rows import MANIFEST, Row, to_line
from versus.runs.manifest import from_manifest, to_manifest

_PARTIAL = ".versus-partial"
_RESULTS = Path("results")


def newest_run() -> Path:
    manifests = sorted(_RESULTS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
    if not manifests:
        raise UsageError("there is no run under results/ to resume; name its folder with --out")
    return manifests[-1].parent


def _cut_back(path: Path, size: int) -> None:
    """An empty file would read as a contender that did not start."""
    with contextlib.suppress(OSError):
        if size:
            os.truncate(path, size)
        else:
            path.unlink()


class RunFolder:
    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self.plan = path, plan
        self._held = open(path / MANIFEST, "rb")  # noqa: SIM115
        try:
            fcntl.flock(self._held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise UsageError(f"another `versus run` is writing to {path}; wait for it") from None
        except OSError:
            pass  # some network file systems have no locks

    @classmethod
    def create(cls, out: Path | None, plan: Plan) -> RunFolder:
        path = out or _RESULTS / f"{time.strftime('%Y%m%d-%H%M%S')}-{plan.run[:4]}"
        try:
            path.mkdir(parents=True, exist_ok=True)
            if files_in(path) or (path / MANIFEST).exists():
                raise FileExistsError
            with open(path / MANIFEST, "x") as file:
                file.write(to_manifest(plan))
        except FileExistsError:
            raise UsageError(
                f"{path} already holds something; choose another --out, or add --resume"
            ) from None
        except OSError as error:
            _cut_back(path / MANIFEST, 0)  # half of one would block the next try
            raise UsageError(
                f"cannot write to {path}: {error.strerror}; choose another --out"
            ) from None
        return cls(path, plan)

    @classmethod
    def reopen(cls, path: Path) -> RunFolder:
        try:
            folder = cls(path, from_manifest((path / MANIFEST).read_bytes()))
        except UsageError:
            raise
        except (OSError, ValueError):
            raise UsageError(
                f"{path} has no {MANIFEST} that this version can resume; start a new run"
            ) from None
        for file in path.glob("*.jsonl"):  # a kill can cut a write short
            _cut_back(file, file.read_bytes().rfind(b"\n") + 1)
        return folder

    def close(self) -> None:
        """Let another run write here."""
        self._held.close()

    def read(self, contenders: list[Contender] | None = None) -> Reading:
        files = [self._file(contender.slot) for contender in contenders or self.plan.contenders]
        return read_all([file for file in files if file.exists()])

    def last_goal(self) -> Goal | None:
        """Resuming may have changed it since run.json was written."""
        if self.plan.goal is None:
            return None
        ends = self.read().open_ended.values()
        return max(ends, key=lambda end: end.spent_s).goal if ends else self.plan.goal

    def remaining(self, contenders: list[Contender]) -> Plan:
        """The plan for one box, less what its contenders have already finished."""
        slots = [contender.slot for contender in contenders if self.takes_part(contender)]
        measured = self.read(contenders).measured(self.plan.run, slots)
        done = [
            (round_, workload)
            for round_ in range(self.plan.rounds)
            for workload in self.plan.workloads
            if measured and all(rounds.has(workload, round_) for rounds in measured.values())
        ]
        settled = [
            (slot, workload)
            for slot, rounds in measured.items()
            for workload in self.plan.workloads
            if rounds.is_settled(workload)
        ]
        return replace(self.plan, contenders=contenders, done=done, settled=settled)

    def takes_part(self, contender: Contender) -> bool:
        """A built-in lane that was not named is left out, unless it has already started once."""
        return not contender.optional or self._file(contender.slot).exists()

    def append(self, results: list[tuple[int, list[Row]]]) -> None:
        """The rows of a pair land together, or not at all."""
        sizes: dict[Path, int] = {}
        with signals_held():
            try:
                for slot, rows in results:
                    with writing_to(path := self._file(slot)), open(path, "ab") as file:
                        sizes.setdefault(path, file.tell())
                        write_all(file.fileno(), b"".join(map(to_line, rows)))
            except OSError:
                for path, size in sizes.items():
                    _cut_back(path, size)
                raise

    def files_of(self, slot: int) -> Path:
        return self.path / "files" / self._file(slot).stem

    def keep(self, chunk: FileChunk) -> None:
        """One chunk of a file, which gets its name only once it is whole."""
        folder = self.files_of(chunk.slot)
        folder.mkdir(parents=True, exist_ok=True)
        path = folder.joinpath(
            *(part for part in Path(chunk.name).parts if part not in ("/", ".."))
        )
        partial = folder / _PARTIAL
        with writing_to(path), open(partial, "ab" if chunk.offset else "wb") as file:
            file.write(base64.b64decode(chunk.base64))
        if chunk.is_last:
            path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(partial, path)

    def discard_partial_files(self) -> None:
        for partial in self.path.glob(f"files/*/{_PARTIAL}"):
            partial.unlink()
            say(f"warning: {partial.parent} lacks a file that was still arriving, and any after it")

    def discard_if_empty(self) -> None:
        if [path.name for path in self.path.iterdir()] == [MANIFEST]:
            (self.path / MANIFEST).unlink()
            self.path.rmdir()

    def _file(self, slot: int) -> Path:
        name = re.sub(r"[^\w@=]+", "-", self.plan.contenders[slot].written, flags=re.ASCII)
        return self.path / f"{slot + 1}-{name.strip('-')[-48:]}.jsonl"
