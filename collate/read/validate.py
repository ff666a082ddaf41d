"""Which lines are valid rows.

The schema file decides, except for two rules that JSON Schema cannot express: the order of the
quantiles, and the length of a number in an unknown field.
"""

import copy
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from collate.read.lines import Unreadable
from collate.read.log import FileLog
from collate.read.parsing import Found, whole_object
from collate.read.salvage import Salvager
from lanekit.model.rows import SCHEMA, Row

_TEXT_FIELDS = ("system", "label", "host", "driver", "device")
_FLOAT_DIGITS = 308  # an integer with more may not convert to a float
_HUGE_NUMBER = f"a number has over {_FLOAT_DIGITS} digits; write it as text"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_TOO_MANY = b"0" * (_FLOAT_DIGITS + 1)
_STRINGS = re.compile(rb'"(?:[^"\\]|\\.)*"')


@cache
def schema() -> dict[str, Any]:
    package = Path(__file__).resolve().parents[1]
    for folder in (package.parent / "schema", package / "schema"):  # a checkout, then a wheel
        if (path := folder / "accy.versus.v2.json").is_file():
            loaded: dict[str, Any] = json.loads(path.read_bytes())
            return loaded
    raise FileNotFoundError("the row schema is missing; reinstall accy-versus")


@cache
def fast_validator(int64_costs: bool = False) -> Any:
    """With `int64_costs` it is quicker, and also rejects valid flops or bytes beyond 64 bits."""
    import jsonschema_rs

    rules = copy.deepcopy(schema())
    for name in ("flops", "moved_bytes") if int64_costs else ():
        rule = rules["$defs"]["measured"]["properties"][name]
        rule["maximum"] = min(rule["maximum"], 2**63 - 1)
    return jsonschema_rs.Draft202012Validator(rules)


def _is_unrelated(value: Row) -> bool:
    if str(value.get("schema", "")).startswith("accy.versus"):
        return False
    return len(value.keys() & {"workload", "metric", "median_ns", "meta", "oracle", "device"}) < 2


def undo_pandas(row: Row) -> Row:
    """A table fills absent fields with null, and turns booleans and numerals into floats."""
    row = {name: value for name, value in row.items() if value is not None}
    if type(row.get("meta")) in (int, float) and row["meta"] in (0, 1):
        row["meta"] = bool(row["meta"])
    for name in _TEXT_FIELDS:
        if type(row.get(name)) in (int, float):
            row[name] = f"{row[name]:.15g}"
    return row


def _has_huge_number(text: bytes) -> bool:
    # So long a run of digits also shows in every 28th byte, which is far quicker to search.
    if b"0" * (_FLOAT_DIGITS // 28) not in text[::28].translate(_DIGITS_AS_ZEROS):
        return False
    return _TOO_MANY in _STRINGS.sub(b"", text.translate(_DIGITS_AS_ZEROS))


def _explain(row: Row) -> str:
    """Why the schema rejects `row`.

    `jsonschema` is the reference validator, which a producer can run to get the same message. It
    is a hundred times slower than `jsonschema_rs`, so it sees only the rejected rows.
    """
    if row.get("schema", SCHEMA) != SCHEMA:
        return f"its schema is {str(row['schema'])[:60]!r}, and this version reads only {SCHEMA}"
    from jsonschema import Draft202012Validator

    errors = list(Draft202012Validator(schema()).iter_errors(row))
    if not errors:
        return "a number is out of range"
    error = min(errors, key=lambda error: len(error.absolute_path))
    where = ".".join(map(str, error.absolute_path))
    if error.validator == "not" or (where == "oracle" and error.validator == "const"):
        found = f"status is {row.get('status')!r} and oracle is {row.get('oracle')!r}"
        return f"a time needs status 'ok' and a passed oracle, but {found}"
    message = error.message if len(error.message) < 200 else f"...{error.message[-200:]}"
    return f"{where}: {message}" if where else message


def valid_rows(lines: Iterable[bytes | None], log: FileLog) -> Iterator[Found]:
    is_valid = fast_validator(int64_costs=True).is_valid
    for number, prefix, row, text in _objects(lines, log):
        is_long = len(text) > _FLOAT_DIGITS
        if is_long and _has_huge_number(text) and not _is_unrelated(row):
            log.lose(number, _HUGE_NUMBER)
            continue
        if not is_valid(row):
            if _is_unrelated(row):
                log.add_noise(number)
                log.saw_other_json = True
                continue
            if None in row.values():
                row = undo_pandas(row)
            if not fast_validator().is_valid(row):
                log.lose(number, "" if log.is_full else _explain(row))  # explaining is slow
                continue
        has_time = not row.get("meta") and row["status"] == "ok"
        if has_time and not row["p10_ns"] <= row["median_ns"] <= row["p90_ns"]:
            times = f"{row['p10_ns']}, {row['median_ns']}, {row['p90_ns']}"
            log.lose(number, f"p10_ns <= median_ns <= p90_ns does not hold ({times})")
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
