"""A file's lines, whatever compression and encoding it came in."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Generator
from functools import partial
from typing import BinaryIO

LONGEST_LINE = 16 << 20
_GIVE_UP_AFTER = 1 << 30  # of one line; a small gzip file can hold terabytes, and a pipe more
_PIECE = 1 << 18
_GZIP_MARK = b"\x1f\x8b"


class Unreadable(Exception):
    """The rest of the file cannot be read."""


def read_lines(file: BinaryIO) -> Generator[bytes | None, None, None]:
    """Yield each line as UTF-8, which the parser takes, and None for one that is too long."""
    buffered = file if isinstance(file, io.BufferedReader) else io.BufferedReader(file)  # type: ignore[type-var]
    is_packed = buffered.peek(2).startswith(_GZIP_MARK)
    source = gzip.GzipFile(fileobj=buffered) if is_packed else buffered
    try:
        encoding = json.detect_encoding(source.peek(4)[:4])
        # A byte that is not UTF-8 goes on to the parser as it is, and costs only its own row.
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        text = io.TextIOWrapper(source, encoding, errors, newline="\n")
        try:
            for line in iter(partial(text.readline, LONGEST_LINE + 1), ""):
                if len(line) <= LONGEST_LINE or line.endswith("\n"):
                    yield line.encode("utf-8", "surrogateescape")
                else:
                    _skip_rest_of_line(text, max(_GIVE_UP_AFTER, _size_of(file)))
                    yield None
        finally:
            text.detach()  # the file is the caller's to close
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Unreadable(
            f"the gzip data is cut short or damaged ({error}); copy it again"
        ) from None


def _size_of(file: BinaryIO) -> int:
    try:
        return os.fstat(file.fileno()).st_size
    except io.UnsupportedOperation:  # it is in memory
        return 0


def _skip_rest_of_line(text: io.TextIOBase, most: int) -> None:
    for _ in range(0, most, _PIECE):
        piece = text.readline(_PIECE)
        if not piece or piece.endswith("\n"):
            return
    raise Unreadable("the line is longer than 16 MB and seems endless; gave up on the rest")
