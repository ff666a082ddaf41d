"""A file's lines as UTF-8, whatever compression and encoding it came in."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

LONGEST_LINE = 16 << 20
_GIVE_UP_AFTER = 128 << 20  # of one line; a small gzip file can hold terabytes
_CHUNK = 1 << 18

_MARKS = (  # UTF-32 first, for its little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Unreadable(Exception):
    """The rest of the file cannot be read."""


def read_lines(file: BinaryIO) -> Iterator[bytes | None]:
    """Yield each line without its newline, and None in place of one that is too long."""
    pieces: list[bytes] = []
    length = 0
    for chunk in _as_utf8(_unpacked(file)):
        *whole, rest = chunk.split(b"\n")
        if whole:
            too_long = length + len(whole[0]) > LONGEST_LINE
            yield None if too_long else b"".join([*pieces, whole[0]])
            yield from whole[1:]
            pieces, length = [], 0
        length += len(rest)
        if length > _GIVE_UP_AFTER:
            raise Unreadable(
                "the line is longer than 16 MB and seems endless; gave up on this file"
            )
        if length > LONGEST_LINE:
            pieces.clear()
        else:
            pieces.append(rest)
    if length:
        yield None if length > LONGEST_LINE else b"".join(pieces)


def _unpacked(file: BinaryIO) -> Iterator[bytes]:
    buffered = file if isinstance(file, io.BufferedReader) else io.BufferedReader(file)  # type: ignore[type-var]
    packed = buffered.peek(2)[:2] == b"\x1f\x8b"
    source = gzip.GzipFile(fileobj=buffered) if packed else buffered
    try:
        yield source.read(4)  # enough to tell the encoding
        yield from iter(lambda: source.read1(_CHUNK), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Unreadable(
            f"the gzip data is cut short or damaged ({error}); copy it again"
        ) from None


def _as_utf8(chunks: Iterator[bytes]) -> Iterable[bytes]:
    head = next(chunks)
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if encoding is None and len(head) == 4 and head.count(0) == 2:  # UTF-16 without a mark
        encoding = "utf-16-le" if head[0] else "utf-16-be"
    if encoding is None:
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    yield decoder.decode(head).encode()
    for chunk in chunks:
        yield decoder.decode(chunk).encode()
