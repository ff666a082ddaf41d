"""How far the clocks of tinygrad's devices disagree, after tinygrad's own correction.

A kernel on one device is followed by work that depends on it on another. The gap between them is
latency plus skew one way, and latency minus skew the other, so half their difference is the skew.
"""

import itertools
import json
import os
from argparse import Namespace
from statistics import median
from typing import Any

from lanekit.devices.tinygrad.choice import backend_of
from lanekit.devices.tinygrad.profiler import TinygradProfiler
from lanekit.devices.tinygrad.setup import helpers, open_device, tinygrad
from lanekit.host.console import Output, say
from lanekit.model.errors import Unavailable

_TRIALS = 7


def report_skew(options: Namespace) -> int:
    output, asked = Output(), options.device
    if asked.lower() == "cpu" or (asked == "auto" and not os.path.exists("/dev/kfd")):
        os.environ.setdefault("HCQ2", "1")  # the CPU device stamps ranges only with it
    first = open_device(asked, options.threads, options.beam)[0]
    names = [f"{backend_of(first)}:{index}" for index in range(options.clock_skew)]
    try:
        with helpers.Context(PROFILE=1):
            devices = [tinygrad.Device[name] for name in names]
            gaps = {(a, b): _gap_ns(a, b) for a, b in itertools.permutations(devices, 2)}
    except Exception as error:
        raise Unavailable(
            f"cannot take timestamps on {', '.join(names)} ({type(error).__name__}: {error}); "
            "use fewer devices, or tinygrad 0.14 or later"
        ) from None
    skew_ns = [
        [round((gaps[a, b] - gaps[b, a]) / 2) if a is not b else 0 for b in devices]
        for a in devices
    ]
    trusted = order_is_trusted(list(gaps.values()), max(map(max, skew_ns)))
    output.write(
        json.dumps({"devices": names, "skew_ns": skew_ns, "order_trusted": trusted}).encode()
        + b"\n"
    )
    say("How far the column's clock is ahead of the row's, in µs:")
    say(" " * 8 + "".join(f"{name:>10}" for name in names))
    for name, row in zip(names, skew_ns):
        say(f"{name:8}" + "".join(f"{ns / 1000:+10.1f}" for ns in row))
    if not trusted:
        say(
            "warning: the skew is as large as the gap between dependent kernels, "
            "so a trace's order across devices cannot be trusted"
        )
    return 0


def order_is_trusted(gaps_ns: list[float], largest_skew_ns: float) -> bool:
    return min(gaps_ns) > largest_skew_ns


def _gap_ns(a: Any, b: Any) -> float:
    x = tinygrad.Tensor.ones(16, device=a.device).contiguous().realize()
    jit = tinygrad.TinyJit(lambda x: ((x + 1).contiguous().to(b.device) * 2).realize())
    for _ in range(2):
        jit(x)
    gaps = []
    for _ in range(_TRIALS):
        seen = TinygradProfiler().profile(lambda: jit(x))
        spans = [span for span in seen if span.category in ("kernel", "copy")]
        end_ns = min(s.start_ns + s.duration_ns for s in spans if s.track == a.device)
        gaps.append(min(s.start_ns for s in spans if s.track == b.device) - end_ns)
    return median(gaps)
