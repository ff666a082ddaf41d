"""From the paths that a user names to streams, and the rules between rows."""

import contextlib
import gc
import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from collate.read.gaps import find_gaps
from collate.read.log import Log
from collate.read.rounds import Measured, Slot, by_slot, drop_replaced_times, latest, measured_by
from collate.read.routing import read_file
from collate.read.specs import Specs
from collate.read.store import Store
from collate.read.streams import Stream
from lanekit.model.errors import UsageError
from lanekit.model.goal import OpenEnded
from lanekit.model.text import in_natural_order

_PATTERNS = ("*.jsonl", "*.jsonl.gz")


def files_in(folder: Path) -> list[Path]:
    files = (path for pattern in _PATTERNS for path in folder.glob(pattern) if path.is_file())
    return sorted(files, key=in_natural_order)


def default_paths() -> list[Path]:
    """./*.jsonl, or else the newest run under results/."""
    runs = [folder for folder in Path("results").glob("*") if files_in(folder)]
    newest = sorted(runs, key=lambda run: max(path.stat().st_mtime for path in files_in(run)))[-1:]
    if found := files_in(Path()) or newest:
        return found
    raise UsageError(
        "there is no *.jsonl here and no run under results/. Name the files, or make some: "
        "python lanes/torchlane.py matmul_f32_1024 > torch.jsonl"
    )


def _expand(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    files = []
    for path in map(Path, paths):
        found = files_in(path) if path.is_dir() else [path]
        if not found:
            raise UsageError(f"{path} holds no *.jsonl file; name a run's own folder, or files")
        if str(path) != "-" and not path.exists():
            raise UsageError(f"{path} does not exist; name a JSONL file, a folder, or - for stdin")
        files += found
    return files


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector. Reading and joining make many objects, but no cycles."""
    collecting = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if collecting:
            gc.enable()


@dataclass(frozen=True)
class Reading:
    files: list[Path]
    streams: list[Stream]
    workloads: list[str]  # in the order of their first rows
    specs: Specs
    log: Log
    open_ended: dict[Slot, OpenEnded] = field(default_factory=dict)  # each contender's last status

    def measured(self, run: str, slots: Iterable[int]) -> dict[int, Measured]:
        streams = by_slot(self.streams)
        return {slot: measured_by(streams.get((run, slot), []), self.specs) for slot in slots}


@gc_paused()
def read_all(paths: Sequence[str | os.PathLike[str]]) -> Reading:
    """Read files, folders or "-". A contender that is missing from a run's folder is a gap."""
    files, store, specs, log = _expand(paths), Store(), Specs(), Log()
    found: list[Stream] = []
    for path in files:
        file_streams, file_log = _read_path(path, store, specs)
        found += file_streams
        log.extend(file_log)
    streams = _without_copies(found, log)
    open_ended = {}
    for slot, rounds in by_slot(streams).items():
        drop_replaced_times(rounds)
        if last := latest(rounds):
            open_ended[slot] = last
    folders = [path for path in map(Path, paths) if path.is_dir()]
    kept = find_gaps(streams, specs, log, folders)
    return Reading(files, kept, store.workloads, specs, log, open_ended)


def read_rows(text: bytes) -> Reading:
    """Whole rows that this process has just made."""
    store, specs = Store(), Specs()
    streams, log = read_file(io.BytesIO(text), "memory", store, specs)
    return Reading([], streams, store.workloads, specs, log)


def _read_path(path: Path, store: Store, specs: Specs) -> tuple[list[Stream], Log]:
    if str(path) == "-":
        return read_file(sys.stdin.buffer, "stdin", store, specs)
    try:
        with open(path, "rb") as file:
            return read_file(file, str(path), store, specs)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _without_copies(streams: list[Stream], log: Log) -> list[Stream]:
    """A file given twice is one run. With a `stream_id`, so is a partial copy of it."""
    originals: dict[object, Stream] = {}
    kept: list[Stream] = []
    copied = {}
    for stream in streams:
        meta = stream.meta or {}
        identified = stream.has_id and bool(meta)
        names = ("stream_id", "host", "device", "label") if identified else sorted(meta)
        described = repr([(name, meta.get(name)) for name in names])
        content = None if identified else stream.content()
        original = originals.setdefault((stream.system, stream.prefix, described, content), stream)
        if original is stream or (identified and not original.merge_copy(stream)):
            kept.append(stream)
        elif stream.has_rows:
            copied[stream.file] = original.file
    log.warnings += [f"{a} repeats rows of {b}; they count once" for a, b in copied.items()]
    return kept
