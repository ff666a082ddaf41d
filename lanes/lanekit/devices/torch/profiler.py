"""What PyTorch's profiler saw of one call."""

import json
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lanekit.devices.base import Span
from lanekit.model.lazy import deferred

profiler = deferred("torch.autograd.profiler")

_MARK = "versus call"
_ON_GPU = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "copy"}
# These only make views or allocate, so they are no launches.
_NO_WORK = {
    f"aten::{name}"
    for name in (
        "alias", "as_strided", "detach", "empty", "empty_like", "empty_strided", "expand", "item",
        "lift_fresh", "permute", "reshape", "select", "slice", "squeeze", "t", "transpose",
        "unsqueeze", "view", "result_type",
    )
}  # fmt: skip


class TorchProfiler:
    def __init__(self, gpu: str | None) -> None:
        self._gpu = gpu
        self._spans: list[Span] = []
        self._modules_before: int | None = None

    def expect_compile(self) -> None:
        """What Inductor generates from now on is among the sources."""
        self._modules_before = len(_generated_modules())

    def profile(self, call: Callable[[], object]) -> list[Span]:
        self._spans = _record(call, self._gpu)
        return self._spans

    def sources(self) -> dict[str, str]:
        files = {"operators.txt": _listing(self._spans)}
        if self._modules_before is not None:
            for path in _generated_modules()[self._modules_before :]:
                files[path.name] = path.read_text()
        return files


def _record(call: Callable[[], object], gpu: str | None) -> list[Span]:
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("ignore")
        with profiler.profile(
            use_device=gpu if gpu == "cuda" else None, use_kineto=True
        ) as session:
            with profiler.record_function("the first range is slow"):
                pass
            with profiler.record_function(_MARK):
                began_ns = time.perf_counter_ns()
                call()
        session.export_chrome_trace(str(path := Path(folder, "trace.json")))
        events = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
    return list(spans_of([event for event in events if event.get("ph") == "X"], began_ns, gpu))


def spans_of(events: list[dict[str, Any]], began_ns: int, gpu: str | None) -> Iterator[Span]:
    """Kineto's events share one clock, which the marked range ties to the host's."""
    origin_us = next(
        e["ts"] for e in events if e["name"] == _MARK and e.get("cat") == "user_annotation"
    )
    counted_until = 0.0
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        name, source = event["name"], event.get("cat")
        times = (began_ns + round((event["ts"] - origin_us) * 1000), round(event["dur"] * 1000))
        if source in _ON_GPU:
            yield Span(
                name, _ON_GPU[source], f"cuda:{event.get('args', {}).get('device', 0)}", *times
            )
        elif "GraphLaunch" in name:
            yield Span(name, "graph", "host", *times)
        elif source == "cpu_op":
            # On the CPU the outermost operators that do work are the kernels.
            works = (
                name.startswith(("aten::", "graph_", "cpp_fused", "## Call CompiledFxGraph"))
                and name not in _NO_WORK
            )
            if not gpu and works and event["ts"] >= counted_until:
                counted_until = event["ts"] + event["dur"]
                yield Span(name, "copy" if name == "aten::copy_" else "kernel", "CPU", *times)
            yield Span(name, "host", "operators", *times)


def _listing(spans: list[Span]) -> str:
    """Operators, indented as they nest, and the kernels that ran."""
    lines, open_until = [], list[int]()
    for span in spans:
        if span.track == "operators":
            open_until = [end for end in open_until if end > span.start_ns]
            lines.append(
                f"operator {span.duration_ns / 1000:10.1f} µs  {'  ' * len(open_until)}{span.name}"
            )
            open_until.append(span.start_ns + span.duration_ns)
        elif span.track != "CPU":
            lines.append(f"{span.category:8} {span.duration_ns / 1000:10.1f} µs  {span.name}")
    return "".join(f"{line}\n" for line in lines)


def _generated_modules() -> list[Path]:
    """The files that Inductor has generated and loaded in this process, oldest first."""
    modules = getattr(deferred("torch._inductor.codecache").PyCodeCache, "modules", [])
    return [Path(module.__file__) for module in modules]
