"""Why a kernel takes its time: launches, top kernels, sources and a trace. None of it is timed."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device, Span
from lanekit.host.console import say
from lanekit.host.files import write_atomically
from lanekit.model.errors import Unsupported
from lanekit.model.redaction import known_secrets
from lanekit.model.rows import Row
from lanekit.model.settings import Settings
from lanekit.worker.files import place

_TOP = 5


def profile_call(
    name: str, call: Callable[[], object], device: Device, phases: Phases, settings: Settings
) -> Row:
    """Profile one steady call and its wait, write the files asked for, and return row fields.

    This leans on frameworks' private parts. Where they differ, it says so and the times stand.
    """
    fields: Row = {}
    phases.enter("profile")
    try:
        spans = _profile(name, call, device, phases)
        fields = _launches(spans)
        if trace := place(settings.trace):
            add_to_trace(trace, spans)
        if folder := place(settings.dump_kernels):
            _dump(folder / name, device.kernel_sources())
    except Exception as error:
        cause = str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
        say(
            f"{name}: the times stand, but its kernels cannot be shown in this version "
            f"({cause[:200]})"
        )
    return fields


def _profile(name: str, call: Callable[[], object], device: Device, phases: Phases) -> list[Span]:
    calls: list[Span] = []

    def marked() -> None:
        phases.spans, began = [], time.perf_counter_ns()
        try:
            call()
        finally:  # a device may call more than once, and the last is the one that it reports
            calls[:] = [
                Span(name, "call", "host", began, time.perf_counter_ns() - began),
                *phases.spans,
            ]
            phases.spans = None

    spans = device.profile(marked)
    if spans is None:
        marked()
    return known_secrets().from_fields([*calls, *(spans or [])])


def _launches(spans: Iterable[Span]) -> Row:
    counts: Counter[str] = Counter()
    times: Counter[str] = Counter()
    for span in spans:
        if span.category in ("kernel", "copy"):
            counts[span.name] += 1
            times[span.name] += span.duration_ns
    top = [
        {"name": n[:200], "launches": counts[n], "time_ns": t} for n, t in times.most_common(_TOP)
    ]
    return {"launches": counts.total(), "top_kernels": top} if counts else {}


def add_to_trace(path: Path, spans: list[Span]) -> None:
    """Chrome's trace events, in microseconds. `spans[0]` is the call, and gets the markers."""
    events = json.loads(path.read_bytes())["traceEvents"] if path.exists() else []

    def add(phase: str, name: str, track: int, **fields: object) -> None:
        events.append({"ph": phase, "name": name, "pid": 1, "tid": track, **fields})

    if not events:
        add("M", "process_name", 0, args={"name": "versus"})
    tracks = {
        e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name" and e["ph"] == "M"
    }
    for span in sorted(spans, key=lambda span: (span.start_ns, -span.duration_ns)):
        if span.track not in tracks:
            tracks[span.track] = len(tracks) + 1
            add("M", "thread_name", tracks[span.track], args={"name": span.track})
        start_us, duration_us = span.start_ns / 1000, span.duration_ns / 1000
        add("X", span.name, tracks[span.track], cat=span.category, ts=start_us, dur=duration_us)
    call = spans[0]
    for word, at_ns in (("begin", call.start_ns), ("end", call.start_ns + call.duration_ns)):
        add("i", f"{word} {call.name}", tracks[call.track], s="p", cat="marker", ts=at_ns / 1000)
    write_atomically(path, json.dumps({"traceEvents": events}).encode())


def _dump(folder: Path, sources: dict[str, str]) -> None:
    if not sources:
        raise Unsupported("this lane has no kernel sources")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in (map(known_secrets().from_setting, pair) for pair in sources.items()):
        write_atomically(folder / re.sub(r"[^\w.-]", "_", name)[-120:], text.encode())
