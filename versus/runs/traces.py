"""The contenders' Chrome traces in one file, each contender a process of its own."""

import json
from pathlib import Path

from lanekit.host.console import say, writing_to
from lanekit.host.files import write_atomically
from versus.runs.folder import RunFolder


def merge_traces(folder: RunFolder, target: Path) -> None:
    events = []
    for contender in folder.plan.contenders:
        slot, name = contender.slot, contender.written
        path = folder.files_of(slot) / "trace.json"
        if not path.is_file():
            say(f"{name} gave no trace")
            continue
        trace = json.loads(path.read_bytes())["traceEvents"]
        origin = min((event["ts"] for event in trace if "ts" in event), default=0)
        for event in trace:
            event["pid"] = slot + 1
            if "ts" in event:  # boxes have clocks of their own, so each starts at zero
                event["ts"] -= origin
            if event["name"] == "process_name":
                event["args"]["name"] = name
        events += trace
    with writing_to(target):
        write_atomically(target, json.dumps({"traceEvents": events}).encode())
