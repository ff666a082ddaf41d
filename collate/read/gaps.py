"""Rows that are missing from a stream, a run or a batch."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from collate.read.log import Log
from collate.read.rounds import by_slot, latest, measured_by
from collate.read.specs import Specs
from collate.read.streams import Stream
from lanekit.model.rows import MANIFEST
from lanekit.model.text import listed
from lanekit.model.turn import METRICS


def find_gaps(found: list[Stream], specs: Specs, log: Log, folders: list[Path]) -> list[Stream]:
    """Warn of each gap, and return the streams to report.

    A contender's streams without rows are dropped, unless it has no other: then one stays, so
    that it still gets a column.
    """
    slots = by_slot(found)
    dropped: set[Stream] = set()
    for streams in slots.values():
        started = [stream for stream in streams if not stream.pairing.get("absent")]
        last = streams[-1]
        cause = last.detail("detail", str) if last.pairing.get("absent") else None
        if started:
            _check_rounds(log, started, specs, cause)
        else:
            log.cut(f"{last.pairing.get('contender')} {cause}")
        with_rows = [stream for stream in started if stream.workloads()]
        begun = [s for s in started if not (s.open_ended and s.open_ended.stop)]
        dropped |= set(streams) - set(with_rows or begun[-1:] or [last])
    kept = [stream for stream in found if stream not in dropped]
    for stream in kept:
        if not stream.pairing:
            _check_stream(log, stream)
    for present, sentence in missing_shards(found):
        if present > 1:  # one alone counts as a whole run
            log.cut(sentence.removesuffix("."))
    runs = {run for run, _ in slots}
    for folder in folders:
        for (run, slot), written in _expected_in(folder).items():
            if run in runs and (run, slot) not in slots:
                log.cut(f"{written} has no rows in {folder}; {_how_to_finish(folder)}")
    return kept


def missing_shards(streams: list[Stream]) -> Iterator[tuple[int, str]]:
    """For each batch that is not whole: how many of its shards are here, and a sentence."""
    present: dict[tuple[str, int], set[int]] = defaultdict(set)
    for stream in streams:
        if shard := stream.pairing.get("shard"):
            present[shard["batch"], int(shard["count"])].add(int(shard["index"]))
    for (_, count), indices in present.items():
        if len(indices) == 1 < count:
            yield 1, f"This is only shard {min(indices)} of {count}; `versus collate` joins them."
        elif missing := [str(index) for index in range(1, count + 1) if index not in indices]:
            named = listed(missing, 20)
            yield len(indices), f"Of the batch's {count} shards, these are missing: {named}."


def _expected_in(folder: Path) -> dict[tuple[str, int], str]:
    """The contenders that a run's folder must have. One that never got a turn has no file."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return {
            (manifest["plan"]["run"], contender["slot"]): contender["written"]
            for contender in (entry["contender"] for entry in manifest["entries"])
            if not contender["optional"]
        }
    except (OSError, ValueError, LookupError, TypeError):  # not a run's folder
        return {}


def _how_to_finish(folder: Path) -> str:
    return f"`versus run --resume --out {shlex.quote(str(folder))}` completes it"


def _check_rounds(log: Log, streams: list[Stream], specs: Specs, cause: str | None) -> None:
    measured = measured_by(streams, specs)
    planned = {name for stream in streams for name in stream.detail("planned", list, [])}
    if last := latest(streams):
        missing = sum(not measured.count(name) for name in planned)
        gap = f"it lacks {missing} of {len(planned)} workloads" if missing else None
        gap = gap or (None if last.stop else "it ends before its goal or its time limit")
    else:
        rounds = max(s.pairing.get("rounds", s.pairing["round"] + 1) for s in streams)
        missing = int(sum(measured.missing_rounds(name, rounds) for name in planned))
        gap = f"it lacks {missing} of {int(rounds * len(planned))} results" if missing else None
    if gap:
        file, why = streams[0].file, f" (it {cause})" if cause else ""
        log.cut(f"{file} is unfinished: {gap}{why}; {_how_to_finish(Path(file).parent)}")


def _check_stream(log: Log, stream: Stream) -> None:
    where = f"{stream.file}:{stream.line}: the {stream.system} stream"
    if stream.meta is None:
        log.warnings.append(f"{where} has no meta row, so its device and configuration are unknown")
        return
    seen = stream.workloads()
    if stream.has_id and not stream.detail("sampling", dict, {}).get("ok_only"):
        planned = dict.fromkeys(stream.detail("planned", list, []))
        if absent := [name for name in planned if name not in seen]:
            missing = f"{len(absent)} of {len(planned)} workloads are missing, from {absent[0]} on"
            log.cut(f"{where} was cut short: {missing}")
            return
    # A measured workload has one row for each of the four metrics.
    counts = [stream.count(metric) for metric in METRICS]
    if max(counts) > len(seen):
        log.warnings.append(f"{where} has a workload's metric twice; they are combined as repeats")
    elif len(set(counts) - {0}) > 1 or (stream.has_id and len(set(counts)) > 1):
        text = f"{where} has a measured workload with fewer than its four rows"
        lacks_its_end = counts[0] == counts[-1] + 1 and counts == sorted(counts, reverse=True)
        if lacks_its_end:
            log.cut(text)
        else:
            log.warnings.append(text)
