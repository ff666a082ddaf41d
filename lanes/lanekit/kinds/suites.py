"""Named sets of workloads, and choosing workloads by name, glob or suite."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Iterable

from lanekit.kinds.workload import Workload, parse_workload
from lanekit.model.errors import UsageError

SUITES = {
    "battery": (
        "matmul_f32_256",
        "matmul_f32_512",
        "matmul_f32_1024",
        "matmul_f32_2048",
        "matmul_f32_4096",
        "dense_f32_1024",
        "ewchain_f32_16m",
        "reduce_f32_16m",
        "scan_f32_16m",
        "softmax_f32_4096x4096",
        "layernorm_f32_4096x4096",
        "rmsnorm_f32_4096x4096",
        "attention_f32_4096x64",
        "stencil5_f32_4096x4096",
        "warp2d_f32_2048x2048",
    ),
    "matrices": ("matmul_f32_4x128x128", "matmul_f32_10000x128x128", "matmul_f32_128x10000x128"),
    "quick": (
        "matmul_f32_256",
        "dense_f32_256",
        "ewchain_f32_256k",
        "reduce_f32_1m",
        "scan_f32_16k",
        "softmax_f32_256x512",
        "layernorm_f32_256x512",
        "rmsnorm_f32_256x512",
        "attention_f32_256x64",
        "stencil5_f32_512x512",
        "warp2d_f32_256x256",
        "gelu_f32_256k",
        "gelutanh_f32_256k",
    ),
}

_OUTSIDE_SUITES = (
    "gelu_f32_16m",
    "gelutanh_f32_16m",
    "matmul_bf16_8192",
    "matmul_f16_8192",
    "ppo_f32_10000",
    *(f"{kind}_f32_16m" for kind in ("copy", "upload", "download", "transfer")),
)
LISTED = tuple(dict.fromkeys([*(n for suite in SUITES.values() for n in suite), *_OUTSIDE_SUITES]))


def matching(pattern: str) -> list[str]:
    """The names that a suite or glob stands for; any other text stands for itself.

    A glob takes its matches in the battery, and looks further only if there are none there.
    """
    if pattern in SUITES:
        return list(SUITES[pattern])
    if not any(character in pattern for character in "*?["):
        return [pattern]
    for names in (SUITES["battery"], _OUTSIDE_SUITES, LISTED):
        if found := [name for name in names if fnmatch.fnmatchcase(name, pattern)]:
            return found
    raise UsageError(f"no listed workload matches {pattern!r}. {_nearest(pattern)}")


def select(patterns: Iterable[str]) -> list[Workload]:
    """The workloads named, in order and once each."""
    chosen: dict[object, Workload] = {}
    for name in (name for pattern in patterns for name in matching(pattern)):
        try:
            workload = parse_workload(name)
        except ValueError as error:
            raise UsageError(f"unknown workload {name!r}: {error}. {_nearest(name)}") from None
        chosen.setdefault(workload.identity, workload)
    return list(chosen.values())


def _nearest(text: str) -> str:
    known = [*LISTED, *SUITES]
    close = difflib.get_close_matches(text.lower(), known, n=3, cutoff=0.5)
    close = close or [name for name in known if name.startswith(text.lower()[:4])][:3]
    return f"Nearest: {', '.join(close)}" if close else f"Suites: {', '.join(SUITES)}"
