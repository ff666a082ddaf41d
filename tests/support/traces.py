"""Reading a Chrome trace, and holding it to the Trace Event Format."""

import json
from pathlib import Path


def ranges_in(path):
    """The complete events in time order, each with its track's name."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    for event in events:
        assert (
            event["ph"] in "XiM" and isinstance(event["name"], str) and "\x1b" not in event["name"]
        )
        assert isinstance(event["pid"], int) and isinstance(event["tid"], int)
    ranges = sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"]))
    open_until = {}
    for event in ranges:  # on one track, ranges must nest
        key, end = (event["pid"], event["tid"]), event["ts"] + event["dur"]
        stack = [until for until in open_until.get(key, []) if until > event["ts"] + 0.01]
        assert event["dur"] >= 0 and all(end <= until + 0.01 for until in stack)
        open_until[key], event["track"] = [*stack, end], tracks[key]
    markers = [e["name"].split()[0] for e in events if e["ph"] == "i"]
    assert markers == ["begin", "end"] * sum(e["cat"] == "call" for e in ranges)
    return ranges
