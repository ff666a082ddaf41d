"""How far apart the contenders' trained parameters are."""

from __future__ import annotations

import base64
import math
from array import array

from lanekit.host.pipes import Message


def compare_parameters(fields: list[Message]) -> None:
    """Replace each contender's snapshots with their distance from the first contender's."""
    taken = [(own, own.pop("snapshots")) for own in fields if "snapshots" in own]
    for own, snapshots in taken[1:]:
        own["parameters_apart"] = [
            {"steps": int(steps), **_distance(text, taken[0][1][steps])}
            for steps, text in snapshots.items()
        ]


def _distance(ours: str, theirs: str) -> dict[str, float]:
    a, b = (array("f", base64.b64decode(text)) for text in (ours, theirs))
    largest = max(abs(x - y) for x, y in zip(a, b))
    return {"rel_l2": math.dist(a, b) / math.hypot(*b), "max_abs": largest}
