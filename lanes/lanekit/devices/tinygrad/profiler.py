"""Profiles a call from tinygrad's profile events, and gives the sources that it compiled."""

import contextlib
import io
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.base import Span
from lanekit.devices.gated_timer import GatedTimer
from lanekit.devices.instruments import Timer
from lanekit.devices.tinygrad.cuda_stream import each_launch_timed_by
from lanekit.devices.tinygrad.setup import helpers, runtime, tinygrad
from lanekit.model.text import plain

_DEBUG_LINE = re.compile(r"\*\*\* (\S+) +\d+ (.*?) +arg +\d+ .* tm +([\d.]+) ?(us|ms|s) ?/")
_UNIT_NS = {"us": 1e3, "ms": 1e6, "s": 1e9}
_SUFFIXES = {"CPU": "c", "CL": "cl", "CUDA": "cu", "NV": "cu", "AMD": "hip", "METAL": "metal"}


class TinygradProfiler:
    def __init__(self, timer: Timer | None = None) -> None:
        self._timer = timer
        self.jit: Any = None  # the TinyJit of the workload at hand

    def profile(self, call: Callable[[], object]) -> list[Span]:
        """Spans on the host's clock. If the device has no timestamps, rerun kernel by kernel."""
        self._recapture_without_graphs(call)
        with helpers.Context(PROFILE=1):
            events = _events_of(call)
            spans = list(_device_spans(events))
            if len(spans) < len(_launches(events)):
                printed = io.StringIO()
                with helpers.Context(DEBUG=2), contextlib.redirect_stdout(printed), self._gated():
                    events = _events_of(call)
                spans = list(_serial_spans(events, printed.getvalue()))
        return [*_host_spans(events), *self._with_unique_names(spans)]

    def _recapture_without_graphs(self, call: Callable[[], object]) -> None:
        """A graph has no times for its kernels. On Metal it has made-up, evenly spaced ones."""
        calls = self.jit.captured.linear.src if self.jit and self.jit.captured else ()
        targets = (node.src[0] for node in calls)
        if any(target.op.name == "CUSTOM_FUNCTION" and target.arg == "graph" for target in targets):
            self.jit.reset()
            with helpers.Context(JIT=2):
                for _ in range(2):  # to run and to capture
                    call()

    def _gated(self) -> contextlib.AbstractContextManager[None]:
        if not isinstance(self._timer, GatedTimer):
            return contextlib.nullcontext()
        self._timer.reset()
        return each_launch_timed_by(self._timer)

    def sources(self) -> dict[str, str]:
        """The text in the captured programs. Rendering again could give other text."""
        files, listing = {}, []
        for program, mark in self._launched():
            name, backend = program.arg.function_name + mark, tinygrad.Device.DEFAULT.split(":")[0]
            files[f"{name}.{_SUFFIXES.get(backend, 'txt')}"] = _source_of(program)
            sizes = f"global_size={program.arg.global_size} local_size={program.arg.local_size}"
            listing.append(f"{name} {sizes}\n")
        return {**files, "launches.txt": "".join(listing)} if files else {}

    def _launched(self) -> Iterator[tuple[Any, str]]:
        """Each program and a suffix such as -2, since different kernels may share a name."""
        sources: dict[str, list[str]] = defaultdict(list)
        captured = self.jit and self.jit.captured
        for program in _programs(captured.linear) if captured else ():
            known = sources[program.arg.function_name]
            if (source := _source_of(program)) not in known:
                known.append(source)
            yield program, f"-{place + 1}" if (place := known.index(source)) else ""

    def _with_unique_names(self, spans: list[Span]) -> Iterator[Span]:
        marks: dict[str, list[str]] = defaultdict(list)
        for program, mark in self._launched():
            marks[_name(program.arg.name)].append(mark)
        for span in sorted(spans, key=lambda span: span.start_ns):
            left = marks[span.name]
            yield replace(span, name=span.name + left.pop(0)) if left else span


def _source_of(program: Any) -> str:
    return str(next(node.arg for node in program.src if node.op.name == "SOURCE"))


def _events_of(call: Callable[[], object]) -> list[Any]:
    lists = (helpers.cpu_events, runtime.Compiled.profile_events)
    _collect_stamps()
    marks = [len(events) for events in lists]
    call()
    _collect_stamps()
    return [event for events, mark in zip(lists, marks) for event in events[mark:]]


def _collect_stamps() -> None:
    """A device reports its ranges only when synchronized, so synchronize every open one."""
    for name in list(tinygrad.Device._opened_devices):
        tinygrad.Device[name].synchronize()


def _of_type(events: Sequence[Any], name: str) -> list[Any]:
    return [event for event in events if type(event).__name__ == f"Profile{name}Event"]


def _launches(events: Sequence[Any]) -> list[Any]:
    return [event for event in _of_type(events, "Point") if event.name == "exec"]


def _name(name: Any) -> str:
    return plain(str(getattr(name, "display_name", name)))


def _category(name: str) -> str:
    return "copy" if re.match(r"(copy|xfer)\b|\S+ -> ", name) else "kernel"


def _span(name: str, category: str, track: str, start_us: Any, end_us: Any) -> Span:
    return Span(name, category, track, int(start_us * 1000), int((end_us - start_us) * 1000))


def _host_spans(events: Sequence[Any]) -> Iterator[Span]:
    for event in _of_type(events, "Range"):
        if event.device in ("TINY", "USER") and event.en is not None:
            yield _span(_name(event.name), "host", "host", event.st, event.en)


def _clock_offset(track: str) -> Any:
    """What to add to a device's microseconds to get the host's."""
    name = re.sub(r":(?!\d).*", "", track)  # such as AMD:1:SDMA
    if name.startswith("CPU") and sys.platform == "linux":
        return 0  # it stamps with the host's own clock, which beats any estimate
    device = tinygrad.Device[name]
    getattr(device, "_at_profile_finalize", lambda: None)()
    records = _of_type(runtime.Compiled.profile_events, "Device")
    return next((record.tdiff for record in records[::-1] if record.device == device.device), 0)


def _device_spans(events: Sequence[Any]) -> Iterator[Span]:
    graphs = _of_type(events, "Graph")
    ranges = [e for e in _of_type(events, "Range") if e.device not in ("TINY", "USER") and e.en]
    tracks = {event.device for event in (*ranges, *(e for graph in graphs for e in graph.ents))}
    offsets = {track: _clock_offset(track) for track in tracks}

    def placed(name: Any, device: str, start_us: Any, end_us: Any) -> Span:
        offset = offsets[device]
        return _span(
            _name(name), _category(_name(name)), device, start_us + offset, end_us + offset
        )

    yield from (placed(event.name, event.device, event.st, event.en) for event in ranges)
    for graph in graphs:
        entries = [
            placed(e.name, e.device, graph.sigs[e.st_id], graph.sigs[e.en_id]) for e in graph.ents
        ]
        yield from entries
        for track in dict.fromkeys(entry.track for entry in entries):
            if len(spans := [entry for entry in entries if entry.track == track]) > 1:
                start_ns = min(entry.start_ns for entry in spans)
                end_ns = max(entry.start_ns + entry.duration_ns for entry in spans)
                yield Span(f"graph of {len(spans)}", "graph", track, start_ns, end_ns - start_ns)


def _serial_spans(events: Sequence[Any], printed: str) -> Iterator[Span]:
    """Each kernel's measured time, placed at its launch. A batch has one launch time for all."""
    end_ns = 0
    lines = filter(None, (_DEBUG_LINE.search(plain(line)) for line in printed.splitlines()))
    # A download is a launch too, but tinygrad prints no line for it.
    for launch, line in zip(_launches(events), lines, strict=bool(printed)):
        elapsed_ns = round(float(line[3]) * _UNIT_NS[line[4]])
        start_ns = max(int(launch.ts * 1000), end_ns)
        end_ns = start_ns + elapsed_ns
        yield Span(line[2], _category(line[2]), launch.device, start_ns, elapsed_ns)


def _programs(node: Any) -> Iterator[Any]:
    """The programs in launch order, including those in graphs and HCQ2's command buffers."""
    if node.op.name == "PROGRAM":
        yield node
    elif node.op.name == "CALL":
        queued = getattr(getattr(node.arg, "aux", None), "kernels", None)
        for inner in [kernel for _, kernel, _ in queued] if queued else node.src[:1]:
            yield from _programs(inner)
    elif node.op.name in ("LINEAR", "CUSTOM_FUNCTION"):
        for inner in node.src:
            yield from _programs(inner)
