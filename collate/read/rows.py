"""The valid rows among a file's lines. Whatever else is there goes to the log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from collate.read.lines import Unreadable
from collate.read.log import FileLog
from collate.read.parsing import Found, whole_object
from collate.read.salvage import Salvager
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


def valid_rows(lines: Iterable[bytes | None], log: FileLog) -> Iterator[Found]:
    is_valid = fast_validator().is_valid
    for number, prefix, row, text in _objects(lines, log):
        if len(text) > FLOAT_DIGITS and has_huge_number(text) and not is_about_something_else(row):
            log.lose(number, HUGE_NUMBER)
            continue
        if not is_valid(row):
            if is_about_something_else(row):
                log.pass_over(number)
                log.saw_other_json = True
                continue
            if None in row.values():
                row = undo_pandas(row)
            if not is_valid(row):
                log.lose(number, "" if log.is_full else explain(row))  # explaining is slow
                continue
        has_time = not row.get("meta") and row["status"] == "ok"
        if has_time and not row["p10_ns"] <= row["median_ns"] <= row["p90_ns"]:
            log.lose(number, out_of_order(row))
        else:
            yield number, prefix, row, text


def _objects(lines: Iterable[bytes | None], log: FileLog) -> Iterator[Found]:
    salvager, number = Salvager(log), 0
    try:
        for number, line in enumerate(lines, 1):
            if line is None:
                log.lose(number, "the line is longer than 16 MB; write one row a line")
            elif not salvager.unfinished and (value := whole_object(line)) is not None:
                yield number, "", value, line
            else:
                yield from salvager.objects_from(number, line)
    except Unreadable as error:
        log.lose(number + 1, str(error))
    salvager.finish()
