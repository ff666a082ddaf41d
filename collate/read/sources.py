"""From the paths that a user names to a store of streams, and the rules between rows."""

from __future__ import annotations

import os
import re
import sys
from array import array
from collections.abc import Iterable
from pathlib import Path

from collate.read.gaps import find_gaps
from collate.read.log import Log
from collate.read.rounds import by_slot, drop_replaced_times
from collate.read.routing import read_file
from collate.read.store import Store, Stream
from lanekit.model.errors import UsageError

_PATTERNS = ("*.jsonl", "*.jsonl.gz")


def files_in(folder: Path) -> list[Path]:
    def natural(path: Path) -> list[str]:
        return [
            part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)
        ]

    return sorted(
        (p for pattern in _PATTERNS for p in folder.glob(pattern) if p.is_file()), key=natural
    )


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


def expand(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    files = []
    for path in map(Path, paths):
        found = files_in(path) if path.is_dir() else [path]
        if not found:
            raise UsageError(f"{path} holds no *.jsonl file; name a run's own folder, or files")
        if str(path) != "-" and not path.exists():
            raise UsageError(f"{path} does not exist; name a JSONL file, a folder, or - for stdin")
        files += found
    return files


def read_all(files: list[Path], folders: Iterable[Path] = ()) -> tuple[Store, Log]:
    """`folders` are those that were named whole, so a contender missing from one is a gap."""
    store, log = Store(), Log()
    for path in files:
        if str(path) == "-":
            streams, own = read_file(sys.stdin.buffer, "stdin", store)
            store.streams += streams
            log.absorb(own)
            continue
        try:
            with open(path, "rb") as file:
                streams, own = read_file(file, str(path), store)
                store.streams += streams
                log.absorb(own)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
    _drop_copies(store, log)
    for streams in by_slot(store.streams).values():
        drop_replaced_times(store, streams)
    find_gaps(store, log, list(folders))
    return store, log


def _drop_copies(store: Store, log: Log) -> None:
    """A file given twice is one run. With a `stream_id`, so is a partial copy of it."""
    originals: dict[object, Stream] = {}
    kept, copied = [], {}
    for stream in store.streams:
        identified = stream.has_id and stream.meta
        names = (
            ("stream_id", "host", "device", "label") if identified else sorted(stream.meta or ())
        )
        meta = repr([(name, (stream.meta or {}).get(name)) for name in names])
        content = (
            None if identified else frozenset((m, bytes(p)) for m, (p, _) in stream.packed.items())
        )
        original = originals.setdefault((stream.system, stream.prefix, meta, content), stream)
        if original is stream or (identified and not _merge_copy(stream, original)):
            kept.append(stream)
        elif stream.packed:
            copied[stream.file] = original.file
    store.streams = kept
    log.warnings += [f"{a} repeats rows of {b}; they count once" for a, b in copied.items()]


def _merge_copy(copy: Stream, original: Stream) -> bool:
    """If one of the two begins with all of the other, keep the longer in `original`."""
    longer = {}
    for metric in {*copy.packed, *original.packed}:
        both = (stream.packed.get(metric, (bytearray(), array("q"))) for stream in (copy, original))
        short, longer[metric] = sorted(both, key=lambda columns: len(columns[0]))
        if not longer[metric][0].startswith(short[0]):
            return False
    original.packed = longer
    original.loaded_later |= copy.loaded_later
    return True
