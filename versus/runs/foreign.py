"""Rows from a producer that only prints them, marked so that they can be paired."""

from __future__ import annotations

from collate.read.log import Log
from collate.read.objects import Scanner
from collate.read.validate import (
    HUGE_NUMBER,
    explain,
    fast_validator,
    has_huge_number,
    is_about_something_else,
    out_of_order,
    schema,
)
from lanekit.host.pipes import Message
from lanekit.kinds.catalogue import identity_of
from lanekit.model.plan import Contender
from lanekit.model.redaction import with_settings
from lanekit.model.rows import Row, Stream, finite


def adopt(
    printed: Message, contender: Contender, last_meta: Row | None, workloads: list[str]
) -> list[Row]:
    """A meta row, then the workload's rows, or one that says why there are none."""
    workload, log, good = printed["workload"], Log(), []
    lines = printed["text"].encode().splitlines()
    for number, _, parsed, text in Scanner("its output", log).scan(lines):
        row = finite(parsed)  # as it will be stored
        if has_huge_number(text) and not is_about_something_else(row):
            log.lose("its output", number, HUGE_NUMBER)
        elif not fast_validator().is_valid(row):
            if not is_about_something_else(row):
                log.lose("its output", number, explain(row))
        elif row.get("status") == "ok" and not row["p10_ns"] <= row["median_ns"] <= row["p90_ns"]:
            log.lose("its output", number, out_of_order(row))
        else:
            good.append(row)
    unknown = {"system": contender.label or contender.written, "device": "unknown", "detail": ""}
    metas = [_own_fields(row, "meta_details") for row in good if row.get("meta")]
    meta = {"host": printed["host"], **next(iter(metas), last_meta or unknown)}
    meta = {name: value for name, value in meta.items() if name not in ("schema", "meta")}
    meta |= {"label": contender.label} if contender.label else {}
    meta = with_settings({"config": {}, **meta}, contender.env)
    stream = Stream({**meta, "loaded_code": printed["loaded_code"]})
    signature = {"system": meta["system"], "stream_id": stream.stream_id}
    rows = [
        {**_own_fields(row, "row_details"), **signature}
        for row in good
        if not row.get("meta") and identity_of(row["workload"]) == identity_of(workload)
    ]
    for row in rows:
        if row["status"] == "ok":
            row |= {"pair": printed["pair"], "turns_ns": [int(row["median_ns"])]}
    # A producer that reports its own failure may well exit with 1.
    died = not printed.get("clean") and all(row["status"] == "ok" for row in rows)
    if log.problems or died or not rows:
        why = "printed its rows" if rows else "printed no row for it"
        why = f"printed a bad row ({log.problems[0]})" if log.problems else why
        rows.append(
            stream.unmeasured_row(workload, printed["status"], f"it {why} and {printed['cause']}")
        )
    planned = [workload] if last_meta else workloads  # once in full, so that a cut shows
    return [stream.meta_row(planned, pairing=printed["pairing"]), *rows]


def _own_fields(row: Row, details: str) -> Row:
    """With a `stream_id` our optional names bind, so a producer's own uses of them step aside."""
    if "stream_id" in row:
        return row
    ours = schema()["$defs"][details]["properties"].keys() - {"host", "math", "threads"}
    kept = {f"their_{name}" if name in ours else name: value for name, value in row.items()}
    if fast_validator().is_valid({**kept, "stream_id": "s"}):
        return kept
    return {f"their_{n}" if n in ("host", "math", "threads") else n: v for n, v in kept.items()}
