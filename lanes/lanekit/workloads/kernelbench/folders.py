"""Lists the files in a folder of problems or solutions, and finds likely ones that go unused."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from lanekit.model.text import in_natural_order, listed

_LIKELY_NAME = re.compile(r"^[0-9]+_|^level_[0-9]|\.(py|pyw|ipynb)\b", re.IGNORECASE)
_MODEL = re.compile(rb"class Model(New)?\(")
_IMPORT = re.compile(rb"^\s*(?:from|import) ([\w., ]+)", re.MULTILINE)
_NOTES = (".md", ".rst", ".json", ".jsonl", ".log", ".csv", ".html")
_MOST_NAMED, _HEAD_BYTES = 20, 1 << 16


def is_python(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def files_under(folder: Path) -> list[Path]:
    """The files at any depth, except hidden ones and those such as `__pycache__`."""
    paths = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        paths += [Path(parent, name) for name in files if not name.startswith((".", "__"))]
        if Path(parent) == folder:  # os.walk follows no link, and a level's folder may be one
            links = (Path(parent, name) for name in folders if Path(parent, name).is_symlink())
            paths += [file for link in links for file in link.glob("[!._]*") if file.is_file()]
    return sorted(paths, key=in_natural_order)


def unused(files: Iterable[Path], used: Sequence[Path]) -> list[Path]:
    """Unused files that look like problems or solutions. One that a used file imports is used."""
    taken = set(used)
    left = [path for path in files if path not in taken and _is_likely_workload_file(path)]
    lines = (line for path in used if left for line in _IMPORT.findall(_head(path)))
    imported = {word.decode() for line in lines for word in re.findall(rb"\w+", line)}
    return [
        path
        for path in left
        if path.suffix != ".py" or not imported & {path.stem, path.parent.name}
    ]


def names_of(files: Sequence[Path], folder: Path) -> str:
    return listed([os.path.relpath(path, folder) for path in files], _MOST_NAMED)


def _is_likely_workload_file(path: Path) -> bool:
    if path.suffix.lower() in _NOTES:
        return False
    return bool(_LIKELY_NAME.search(path.name) or _MODEL.search(_head(path)))


def _head(path: Path) -> bytes:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES)
