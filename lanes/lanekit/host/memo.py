"""What one worker has computed, kept in files for the other workers of its run."""

import contextlib
import hashlib
import pickle
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from lanekit.host import memory
from lanekit.model.lazy import np
from lanekit.model.resident import Resident, is_resident
from lanekit.model.sliced import Sliced, spans_of

_MOST_BYTES = 4 << 30
_PROTOCOL = 5

Value = TypeVar("Value")
_shared_folder: str | None = None


def share_in(folder: str | None) -> None:
    """Under `versus run`, workers get a private folder that ends with the run."""
    global _shared_folder
    _shared_folder = folder


def digest_of(parts: Iterable[Any]) -> str:
    """One digest of some arrays and plain values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Sliced):
            part = digest_of(map(part.stored, spans_of(part)))
        if isinstance(part, Resident):  # a checksum tells results apart, with no download
            part = part.checksum()
        is_array = isinstance(part, np.ndarray)
        digest.update(repr((part.dtype.str, part.shape) if is_array else part).encode())
        if is_array:
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def forget(folder: Path, topic: str) -> None:
    shutil.rmtree(folder / topic, ignore_errors=True)


class Memo:
    """Outside `versus run`, or when there is no room, everything is simply computed."""

    def __init__(self, topic: str, definition: str, made_from: Iterable[Any] = ()) -> None:
        """What is `made_from` values on an accelerator is quicker to compute than to download."""
        is_kept = _shared_folder and not any(map(is_resident, made_from))
        self._folder = Path(_shared_folder, topic) if _shared_folder and is_kept else None
        self._definition = definition

    @property
    def is_shared(self) -> bool:
        return self._folder is not None

    def recall(self, key: Iterable[Any], compute: Callable[[], Value]) -> Value:
        (value,) = self.recall_each(key, lambda: [compute()])
        return value

    def recall_each(
        self, key: Iterable[Any], compute: Callable[[], Iterable[Value]]
    ) -> Iterator[Value]:
        """Only one of the values is in memory at a time."""
        if self._folder is None:
            return iter(compute())
        # One version of NumPy cannot read all that another has pickled.
        path = self._folder / digest_of([self._definition, np.__version__, *key])
        return _read(path) if path.exists() else _written(path, compute())


def _read(path: Path) -> Iterator[Any]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def _written(path: Path, values: Iterable[Value]) -> Iterator[Value]:
    """The file gets its name only once it is whole."""
    partial = path.with_suffix(".partial")
    file: BinaryIO | None = None
    try:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            room_bytes = _room_bytes(path.parent.parent)
            file = open(partial, "wb")  # noqa: SIM115
        is_whole = file is not None
        for value in values:
            is_whole = is_whole and file is not None and _add(file, value, room_bytes)
            yield value
        if is_whole:
            partial.rename(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink(missing_ok=True)
            if file:
                file.close()


def _add(file: BinaryIO, value: object, room_bytes: int) -> bool:
    try:
        pickle.dump(value, file, _PROTOCOL)
        file.flush()
    except OSError:
        return False
    return file.tell() <= room_bytes


def _room_bytes(folder: Path) -> int:
    """How much more may be stored. A temporary folder may be in memory, so that counts too."""
    used = sum(path.stat().st_size for path in folder.glob("*/*"))
    free = min(shutil.disk_usage(folder).free, memory.available_bytes())
    return min(_MOST_BYTES, (free + used) // 4) - used
