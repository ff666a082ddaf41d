"""How far apart the contenders' trained parameters are."""

import base64
import math
from array import array

from lanekit.model.outcome import Outcome


def compare_parameters(outcomes: list[Outcome]) -> None:
    """Give each outcome with snapshots their distance from the first one's."""
    taken = [outcome for outcome in outcomes if outcome.snapshots]
    for outcome in taken[1:]:
        outcome.fields["parameters_apart"] = [
            {"steps": steps, **_distance(text, taken[0].snapshots[steps])}
            for steps, text in outcome.snapshots.items()
        ]


def _distance(ours: str, theirs: str) -> dict[str, float]:
    a, b = (array("f", base64.b64decode(text)) for text in (ours, theirs))
    largest = max(abs(x - y) for x, y in zip(a, b))
    return {"rel_l2": math.dist(a, b) / math.hypot(*b), "max_abs": largest}
