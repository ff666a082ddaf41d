"""The one place where rows are made."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timezone

from lanekit.model.errors import NotMeasured, Status
from lanekit.model.flags import Flag, flag, flags_for, timer_missed_work
from lanekit.model.goal import OpenEnded
from lanekit.model.outcome import Outcome
from lanekit.model.plan import Contender, Plan
from lanekit.model.rows import SCHEMA, Digests, Pairing, Row, same_build
from lanekit.model.specs import WorkloadSpec
from lanekit.model.statistics import quantiles
from lanekit.model.turn import FORWARD, KERNEL, LATENCY, METRICS

_LONGEST_NOTE = 2000


class RowBuilder:
    """The rows of one stream. Its `stream_id` ties them to their meta row wherever they go."""

    def __init__(self, meta: Row, pairing: Pairing | None = None, raw: bool = False) -> None:
        self._meta, self.pairing, self._raw = meta, pairing, raw
        self._listed_code: Digests = dict(meta.get("loaded_code", {}))
        # The letter keeps spreadsheets and pandas from taking it for a number.
        self._stream_id = f"s{os.urandom(8).hex()}"

    def is_of(self, meta: Row, loaded_code: Digests) -> bool:
        """Whether a worker runs this stream's build. One that was started again may not."""
        return same_build((meta, loaded_code), (self._meta, self._listed_code))

    def meta_row(self, planned: list[str], specs: Sequence[WorkloadSpec] = ()) -> Row:
        started = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        fields = {"meta": True, **self._meta, "started": started, "planned": planned}
        if specs:
            fields["workload_specs"] = [
                {name: value for name, value in asdict(spec).items() if value is not None}
                for spec in specs
            ]
        if self.pairing:
            fields["pairing"] = self.pairing.as_field()
        return self._row(fields)

    def unmeasured_row(self, workload: str, lost: NotMeasured) -> Row:
        oracle = "failed" if lost.status is Status.FAILED else "skipped"
        head = _head(workload, LATENCY, lost.status, oracle)
        return self._row({**head, "note": lost.note[:_LONGEST_NOTE], **lost.fields})

    def right_row(self, workload: str, outcome: Outcome) -> Row:
        """The format keeps the status `ok`, and the oracle's `passed`, for rows with times."""
        flags = [*outcome.fields.get("flags", ()), *outcome.flags]
        head = {"workload": workload, "metric": LATENCY, "status": Status.RIGHT.value}
        return self._row({**head, **outcome.fields, "flags": flags})

    def measured_rows(
        self, spec: WorkloadSpec, outcome: Outcome, pair: str | None = None
    ) -> list[Row]:
        """Four rows. A metric without samples of its own repeats the latency's."""
        measured = dict(outcome.measured)
        doubts: dict[str, list[Flag]] = {metric: [] for metric in METRICS}
        if KERNEL in measured and timer_missed_work(measured):
            seen = f"{measured.pop(KERNEL).median_ns / measured[LATENCY].median_ns:.0%}"
            cause = f"the device timer saw only {seen} of the latency, so this is wall time"
            doubts[KERNEL].append(flag("timer-gap", cause))

        rows, of_worker = [], outcome.fields.get("flags", [])
        for metric in METRICS:
            source = metric if metric in measured else LATENCY
            series, on_device = measured[source], source == KERNEL
            p10_ns, median_ns, p90_ns = quantiles(series.samples_ns)
            floor_ns = self._meta.get("timer_floor_ns" if on_device else "clock_floor_ns")
            noise = flags_for(series, floor_ns, on_device, paired=bool(pair))
            row = {
                **_head(spec.name, metric, Status.OK, "passed"),
                "samples": len(series.samples_ns),
                "median_ns": median_ns,
                "p10_ns": p10_ns,
                "p90_ns": p90_ns,
                "mean_ns": series.mean_ns,
                "flops": spec.flops,
                "moved_bytes": spec.moved_bytes,
                "timer": "device" if on_device else "wall",
                **series.fields,
                **outcome.fields,
                "flags": [*noise, *doubts[metric], *of_worker, *outcome.flags],
            }
            if FORWARD in measured:
                row["forward_ns"] = measured[FORWARD].mean_ns
            if series.clocks_mhz:
                row["clock_mhz"] = statistics.median_high(series.clocks_mhz)
            if self._raw:
                row["samples_ns"] = series.samples_ns
            if self.pairing and self.pairing.mode == "turns":
                row |= {"pair": f"{pair}/{source}", "turns_ns": series.turn_medians_ns}
            elif pair:
                row |= _as_one_turn(row, pair)
            rows.append(self._row(row))
        return rows

    def adopted_row(self, foreign: Row, pair: str) -> Row:
        """A foreign producer's row, as one of this stream's."""
        row = {**foreign, "system": self._meta["system"], "stream_id": self._stream_id}
        return row | _as_one_turn(row, pair) if row["status"] == Status.OK else row

    def list_new_code(self, row: Row, loaded_code: Digests) -> None:
        """Have `row` list the files that this stream has not listed yet."""
        new = {
            name: digest for name, digest in loaded_code.items() if name not in self._listed_code
        }
        if new:
            row["loaded_code"] = new
            self._listed_code |= new

    def _row(self, fields: Row) -> Row:
        head = {"schema": SCHEMA, "system": self._meta["system"]}
        return {**head, **fields, "stream_id": self._stream_id}


def absence_row(plan: Plan, contender: Contender, system: str, cause: str) -> Row:
    """A meta row that says why a contender has no more rows. If it has none, this is its column."""
    meta = _without_worker(plan, contender, system, cause, round=0, absent=True)
    return RowBuilder(meta).meta_row(plan.workloads)


def stop_row(plan: Plan, contender: Contender, system: str, round_: int, end: OpenEnded) -> Row:
    """The meta row that closes a contender's rows in an open-ended run."""
    detail = "the end of the run"
    meta = _without_worker(plan, contender, system, detail, round=round_, open_ended=asdict(end))
    return RowBuilder(meta).meta_row([])


def _without_worker(
    plan: Plan, contender: Contender, system: str, detail: str, **pairing: object
) -> Row:
    pairing = {
        "run": plan.run,
        "slot": contender.slot,
        "mode": "processes",
        "box": contender.box.name,
        "contender": contender.written,
        **({"shard": asdict(plan.shard)} if plan.shard else {}),
        **({"sweep": asdict(contender.sweep)} if contender.sweep else {}),
        **({"sample": asdict(contender.sample)} if contender.sample else {}),
        **pairing,
    }
    head = {"system": system, "label": contender.written, "device": "unknown", "detail": detail}
    return {**head, "pairing": pairing}


def _head(workload: str, metric: str, status: Status, oracle: str) -> Row:
    return {"workload": workload, "metric": metric, "status": status.value, "oracle": oracle}


def _as_one_turn(row: Row, pair: str) -> Row:
    """Where whole processes alternate, a process's median is paired with the others'."""
    return {"pair": pair, "turns_ns": [int(row["median_ns"])]}
