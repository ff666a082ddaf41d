"""From the paths that a user names to a store of streams, and the rules between rows."""

from __future__ import annotations

import os
import re
import sys
from array import array
from collections.abc import Iterable
from pathlib import Path

from collate.read.log import Log
from collate.read.rounds import by_slot, drop_replaced_times
from collate.read.store import Store, Stream
from collate.read.streams import read_file
from lanekit.errors import UsageError
from lanekit.measure.turn import METRICS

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


def read_all(files: list[Path]) -> tuple[Store, Log]:
    store, log = Store(), Log()
    for path in files:
        if str(path) == "-":
            log.absorb(read_file(sys.stdin.buffer, "stdin", store))
            continue
        try:
            with open(path, "rb") as file:
                log.absorb(read_file(file, str(path), store))
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
    _drop_copies(store, log)
    _drop_stand_ins(store)
    for streams in by_slot(store.streams).values():
        drop_replaced_times(store, streams)
    groups: dict[object, list[Stream]] = {}
    for stream in store.streams:
        key = (stream.pairing["run"], stream.pairing["slot"]) if stream.pairing else stream
        groups.setdefault(key, []).append(stream)
    log.warnings += filter(None, (_gaps(store, streams) for streams in groups.values()))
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
    return True


def _drop_stand_ins(store: Store) -> None:
    """A contender that never started has a meta row for its empty column, until it does start."""

    def slot(stream: Stream) -> tuple[object, object]:
        return stream.pairing.get("run"), stream.pairing.get("slot")

    started = {slot(s) for s in store.streams if s.pairing and not s.pairing.get("absent")}
    store.streams = [
        s for s in store.streams if not (s.pairing.get("absent") and slot(s) in started)
    ]


def _gaps(store: Store, streams: list[Stream]) -> str | None:
    """`streams` is one stream, or all of one contender's in a `versus run`."""
    first = streams[0]
    where = f"{first.file}:{first.line}: the {first.system} stream"
    if first.meta is None:
        return f"{where} has no meta row, so its device and configuration are unknown"
    if not first.has_id or first.detail("sampling", dict, {}).get("ok_only"):
        return _uneven(store, first, where)
    if first.pairing.get("absent"):
        return f"{first.pairing.get('contender')} {first.detail('detail', str)}"
    rounds = [s.pairing.get("round", 0) for s in streams]
    seen = {(r, n) for r, s in zip(rounds, streams) for n in store.workloads_of(s)}
    planned = {
        (r, name): None for r, s in zip(rounds, streams) for name in s.detail("planned", list, [])
    }
    absent = [name for r, name in planned if (r, store.workloads.get(name)) not in seen]
    if first.pairing:
        unfinished = absent or len(set(rounds)) < first.pairing.get("rounds", 0)
        return (
            f"{first.file} is unfinished; `versus run --resume` completes it"
            if unfinished
            else None
        )
    if absent:
        missing = f"{len(absent)} of {len(planned)} workloads are missing, from {absent[0]} on"
        return f"{where} was cut short: {missing}"
    return _uneven(store, first, where)


def _uneven(store: Store, stream: Stream, where: str) -> str | None:
    """A measured workload has one row for each of the four metrics."""
    counts = [len(stream.packed[metric][1]) if metric in stream.packed else 0 for metric in METRICS]
    if max(counts) > len(store.workloads_of(stream)):
        return f"{where} has a workload's metric twice; they are combined as repeats"
    if len(set(counts) - {0}) > 1 or (stream.has_id and len(set(counts)) > 1):
        return f"{where} has a measured workload with fewer than its four rows"
    return None
