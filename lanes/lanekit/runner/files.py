"""Sending the files that contenders write back to the user's machine."""

import base64
from pathlib import Path

from lanekit.model.agent_messages import FileChunk, Note
from lanekit.runner.connection import Connection

_CHUNK_BYTES = 1 << 18


class Outbox:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sent: dict[Path, tuple[int, int]] = {}  # size and time

    def send_changes(self, slot: int, folder: Path) -> None:
        for path in sorted(folder.rglob("*")):
            name = str(path.relative_to(folder))
            try:
                if path.is_symlink() or not path.is_file():
                    continue
                status = path.stat()
                if self._sent.get(path) != (status.st_size, status.st_mtime_ns):
                    self._sent[path] = (status.st_size, status.st_mtime_ns)
                    self._send(slot, name, path, status.st_size)
            except OSError as error:
                self._connection.send(Note(f"cannot send {name}: {error.strerror}"))

    def _send(self, slot: int, name: str, path: Path, size: int) -> None:
        """In chunks, so that memory stays small and this box does not fall silent."""
        with open(path, "rb") as file:
            for offset in range(0, max(size, 1), _CHUNK_BYTES):
                data = base64.b64encode(file.read(_CHUNK_BYTES)).decode()
                last = offset + _CHUNK_BYTES >= size
                self._connection.send(
                    FileChunk(slot=slot, name=name, offset=offset, base64=data, is_last=last)
                )
                self._connection.tick()
