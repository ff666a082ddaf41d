"""Reading one file: validate each row, and give it to the stream that it belongs to."""

from __future__ import annotations

from typing import BinaryIO

from collate.read.lines import read_lines
from collate.read.log import Log
from collate.read.objects import Scanner
from collate.read.store import Store, Stream
from collate.read.validate import (
    FLOAT_DIGITS,
    HUGE_NUMBER,
    explain,
    fast_validator,
    has_huge_number,
    is_about_something_else,
    out_of_order,
    undo_pandas,
)
from lanekit.model.rows import Row


class _Router:
    """Rows go by `stream_id`, or else to the latest meta row of their system and prefix."""

    def __init__(self, file: str, store: Store) -> None:
        self._file, self._store = file, store
        self.open: dict[tuple[str, str | None, str], Stream] = {}
        self._latest: dict[tuple[str, str | None], Stream] = {}

    def begin(self, number: int, prefix: str, row: Row, meta: Row | None) -> Stream:
        key = (row["system"], row.get("stream_id"), prefix)
        stream = self.open.get(key)
        if not (stream and stream.has_id and stream.meta is None):  # its rows came first
            stream = Stream(row["system"], self._file, number, prefix, has_id=key[1] is not None)
            self._store.streams.append(stream)
        stream.meta = meta
        self.open[key] = self._latest[key[:2]] = stream
        return stream

    def stream_for(self, number: int, prefix: str, row: Row) -> Stream:
        """For a row that no open stream matches. Text such as `INFO: ` may pose as a prefix."""
        key = (row["system"], row.get("stream_id"))
        if stream := self.open.get((*key, "")):
            return stream
        stream = self._latest.get(key)
        if stream and not prefix and (stream.has_id or not stream.packed):
            stream.prefix = ""
            self.open[(*key, "")] = stream
            return stream
        return self.begin(number, prefix, row, None)


def read_file(file: BinaryIO, name: str, store: Store) -> Log:
    log, router = Log(), _Router(name, store)
    scanner, is_valid = Scanner(name, log), fast_validator().is_valid
    streams_before, has_other_json = len(store.streams), False
    for number, prefix, row, text in scanner.scan(read_lines(file)):
        if len(text) > FLOAT_DIGITS and has_huge_number(text) and not is_about_something_else(row):
            scanner.saw_row_text = True
            log.lose(name, number, HUGE_NUMBER)
            continue
        if not is_valid(row):
            if is_about_something_else(row):
                scanner.noise(number)
                has_other_json = True
                continue
            scanner.saw_row_text = True
            if not (None in row.values() and is_valid(row := undo_pandas(row))):
                log.lose(name, number, "" if log.is_full else explain(row))
                continue
        if row.get("meta"):
            router.begin(number, prefix, row, undo_pandas(row))
        elif row["status"] == "ok" and not row["p10_ns"] <= row["median_ns"] <= row["p90_ns"]:
            scanner.saw_row_text = True
            log.lose(name, number, out_of_order(row))
        else:
            stream = router.open.get((row["system"], row.get("stream_id"), prefix))
            store.add(stream or router.stream_for(number, prefix, row), row, text)
    if len(store.streams) > streams_before or scanner.saw_row_text:
        return log
    what = "holds no accy.versus rows" if log.noisy_lines or log.lost else "is empty"
    skipped = [f"{name} {what}, and was skipped"]
    # A lane that does not start leaves an empty file, or one that holds only its complaint.
    return Log(warnings=skipped, cuts=[] if has_other_json else skipped)
