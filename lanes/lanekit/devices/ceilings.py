"""Helpers for measuring a device's peak compute and bandwidth."""

import time
from collections.abc import Callable

from lanekit.devices.base import Device
from lanekit.host.cpu import last_level_cache

CEILING_S = 0.3  # spent on each size


def best_seconds(call: Callable[[], object]) -> float:
    """The fastest of many calls: noise only ever lowers a ceiling."""
    best, deadline = float("inf"), time.perf_counter() + CEILING_S
    while (began := time.perf_counter()) < deadline:
        call()
        best = min(best, time.perf_counter() - began)
    return best


def streaming_elements(device: Device) -> int:
    """Float32 elements in a buffer that the device's caches cannot hold."""
    return max(1 << 25, last_level_cache()[1]) if device.info.type == "cpu" else 1 << 26
