"""Runs that are parts of one batch, made with --shard."""

from collections import defaultdict
from collections.abc import Iterator

from collate.read.streams import Stream
from lanekit.model.text import listed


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


def on_any_host(streams: list[Stream]) -> set[Stream]:
    """Shards that may share a column across hosts, because each ran on only one host."""
    places: dict[object, dict[int, set[object]]] = defaultdict(lambda: defaultdict(set))
    sharded = [stream for stream in streams if "shard" in stream.pairing]
    for stream in (stream for stream in sharded if stream.has_rows):
        place = stream.detail("host", str), stream.detail("device_identity", str)
        places[_contender(stream)][stream.pairing["shard"]["index"]].add(place)
    return {
        stream
        for stream in sharded
        if all(len(hosts) == 1 for hosts in places[_contender(stream)].values())
    }


def _contender(stream: Stream) -> tuple[str, int]:
    return stream.pairing["shard"]["batch"], stream.pairing["slot"]
