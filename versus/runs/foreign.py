"""Rows from a producer that only prints them, marked so that they can be paired."""

from collate.read.log import FileLog
from collate.read.specs import Specs
from collate.read.validate import fast_validator, schema, valid_rows
from lanekit.model.agent_messages import ForeignOutput
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.plan import Contender
from lanekit.model.redaction import with_settings
from lanekit.model.row_builder import RowBuilder
from lanekit.model.rows import Row, finite
from lanekit.model.run_secrets import unstored_variables


def adopt(
    output: ForeignOutput, contender: Contender, last_meta: Row | None, workloads: list[str]
) -> list[Row]:
    """A meta row, then the workload's rows, or one that says why there are none."""
    workload, log = output.workload, FileLog(file="its output")
    lines = output.text.encode().splitlines()
    good = [finite(row) for _, _, row, _ in valid_rows(lines, log)]  # as they will be stored

    unknown = {"system": contender.label or contender.written, "device": "unknown", "detail": ""}
    metas = [_with_clashes_renamed(row, "meta_details") for row in good if row.get("meta")]
    meta = {"host": output.host, **next(iter(metas), last_meta or unknown)}
    meta = {name: value for name, value in meta.items() if name not in ("schema", "meta")}
    meta |= {"label": contender.label} if contender.label else {}
    meta = with_settings({"config": {}, **meta}, contender.env, unstored_variables(contender))
    specs = Specs()
    builder = RowBuilder({**meta, "loaded_code": output.loaded_code}, output.pairing)
    rows = [
        builder.adopted_row(_with_clashes_renamed(row, "row_details"), output.pair)
        for row in good
        if not row.get("meta") and specs.identity(row["workload"]) == specs.identity(workload)
    ]
    # A producer that reports its own failure may well exit with 1.
    died = output.exit_status != 0 and all(row["status"] == "ok" for row in rows)
    if log.problems or died or not rows:
        why = "printed its rows" if rows else "printed no row for it"
        why = f"printed a bad row ({log.problems[0]})" if log.problems else why
        status = Status.TIMEOUT if output.exit_status is None else Status.ERROR
        lost = NotMeasured(status, f"it {why} and {output.ending}")
        rows.append(builder.unmeasured_row(workload, lost))
    planned = [workload] if last_meta else workloads  # list them all once, so a truncated run shows
    return [builder.meta_row(planned), *rows]


def _with_clashes_renamed(row: Row, details: str) -> Row:
    """Prefix a producer's fields with their_ if they clash with ours once it has a `stream_id`."""
    if "stream_id" in row:
        return row
    reserved = schema()["$defs"][details]["properties"].keys() - {"host", "math", "threads"}
    kept = {f"their_{name}" if name in reserved else name: value for name, value in row.items()}
    if fast_validator().is_valid({**kept, "stream_id": "s"}):
        return kept
    return {f"their_{n}" if n in ("host", "math", "threads") else n: v for n, v in kept.items()}
