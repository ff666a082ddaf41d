"""The built-in lanes, and finding a lane by what the user wrote."""

from __future__ import annotations  # evaluating `lanekit.Lane` would import it

import difflib
import importlib
import os
from collections.abc import Iterable
from pathlib import Path

import lanekit
from lanekit.host.files import ROOT
from lanekit.model.dtypes import WORKLOAD_DTYPES
from lanekit.model.errors import UsageError

BUILT_IN = {
    "torch": "torchlane",
    "tiny": "tinylane",
    "asm": "asmlane",
    "ttnn": "ttnnlane",
    "jax": "jaxlane",
}
SYSTEMS = {module: name for name, module in BUILT_IN.items()} | {"tinylane": "tinygrad"}


def built_in_script(word: str) -> Path | None:
    for name, module in BUILT_IN.items():
        if word in (name, module, SYSTEMS[module]):
            return ROOT / f"{module}.py"
    return None


def built_in_lane(name: str) -> lanekit.Lane:
    lane: lanekit.Lane = importlib.import_module(BUILT_IN[name]).lane
    return lane


def no_such_lane(word: str, others: Iterable[str] = ()) -> UsageError:
    if word and os.path.isdir(word):
        return UsageError(f"the folder {word} holds no Python file, so no solution")
    if "/" in word or word.endswith(".py"):
        return UsageError(f"{word} does not exist")
    if any(f"_{dtype}_" in word for dtype in WORKLOAD_DTYPES):
        return UsageError(
            f"{word} looks like a workload, and no lane. Put it after -w, and a list in braces "
            "in quotes, as in -w 'matmul_f32_{256,512}'"
        )
    names = [*BUILT_IN, *others]
    close = difflib.get_close_matches(word, names, n=1)
    remedy = (
        f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)} or name a script"
    )
    return UsageError(f"there is no lane {word!r}; {remedy}")
