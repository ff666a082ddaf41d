"""accy.versus/v2 rows. schema/accy.versus.v2.json describes every field."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from lanekit.model.builds import Digests, differences
from lanekit.model.flags import flag, flags_for, timer_missed_work, unaccounted
from lanekit.model.series import Series
from lanekit.model.specs import WorkloadSpec
from lanekit.model.statistics import quantiles
from lanekit.model.turn import KERNEL, LATENCY, METRICS

SCHEMA = "accy.versus/v2"
Row = dict[str, Any]
FINAL_STATUSES = ("failed", "unsupported", "timeout")  # another round would only repeat these

_BUILD = ("device", "detail", "driver", "threads", "versions", "commits", "config", "fingerprints")
_LONGEST_NOTE = 2000


def finite(value: Any) -> Any:
    """`value` with null for what JSON cannot hold. 1e999 is valid JSON, but reads as infinity."""
    if isinstance(value, dict):
        return {name: finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_line(row: Row) -> bytes:
    return json.dumps(finite(row), allow_nan=False).encode() + b"\n"


@dataclass(frozen=True)
class Stream:
    """The rows of one lane process. `stream_id` ties them to their meta row wherever they go."""

    meta: Mapping[str, Any]  # what the worker said of itself
    raw: bool = False
    # The letter keeps spreadsheets and pandas from taking it for a number.
    stream_id: str = field(default_factory=lambda: f"s{os.urandom(8).hex()}")
    _loaded_later: Digests = field(default_factory=dict)  # what its rows have reported

    def is_of(self, meta: Mapping[str, Any], loaded_code: Digests) -> bool:
        """Whether a worker runs this stream's build. One that was started again may not."""
        alike = all(meta.get(name) == self.meta.get(name) for name in _BUILD)
        return alike and not differences(loaded_code, self._loaded_code)

    def report_code(self, rows: list[Row], loaded_code: Digests) -> None:
        """Have the first of `rows` list the files that this stream has not listed yet."""
        known = self._loaded_code
        news = {name: digest for name, digest in loaded_code.items() if name not in known}
        if news and rows:
            rows[0]["loaded_code"] = news
            self._loaded_later.update(news)

    @property
    def _loaded_code(self) -> Digests:
        return {**self.meta["loaded_code"], **self._loaded_later}

    def meta_row(self, planned: list[str], **extra: object) -> Row:
        started = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        row = self._row(meta=True, **self.meta)
        return self._signed({**row, "started": started, "planned": planned, **extra})

    def unmeasured_row(self, workload: str, status: str, note: str, **fields: object) -> Row:
        oracle = "failed" if status == "failed" else "skipped"
        row = self._row(workload=workload, metric=LATENCY, status=status, oracle=oracle)
        return self._signed({**row, "note": note[:_LONGEST_NOTE], **fields})

    def measured_rows(
        self, workload: WorkloadSpec, measured: Mapping[str, Series], fields: Mapping[str, object]
    ) -> list[Row]:
        """Four rows. A metric without samples of its own repeats the latency's."""
        own = {metric: series for metric, series in measured.items() if series.samples_ns}
        extra: dict[str, list[dict[str, str]]] = {metric: [] for metric in METRICS}
        if KERNEL in own and timer_missed_work(own):
            seen = f"{own.pop(KERNEL).median_ns / own[LATENCY].median_ns:.0%}"
            cause = f"the device timer saw only {seen} of the latency, so this is wall time"
            extra[KERNEL].append(flag("timer-gap", cause))
        if self.meta.get("config", {}).get("cache") != "cold" and unaccounted(own[LATENCY]):
            for flags in extra.values():
                flags.append(flag("too-fast", "turns took far longer than their samples add up to"))
        rows = []
        for metric in METRICS:
            series = own.get(metric, own[LATENCY])
            on_device = metric == KERNEL and KERNEL in own
            p10, middle, p90 = quantiles(series.samples_ns)
            row = self._row(workload=workload.name, metric=metric, status="ok", oracle="passed")
            row |= {"samples": len(series.samples_ns), "median_ns": middle}
            row |= {"p10_ns": p10, "p90_ns": p90}
            row |= {"flops": workload.flops, "moved_bytes": workload.moved_bytes}
            row |= {"timer": "device" if on_device else "wall", **series.fields, **fields}
            flags = flags_for(series, self.meta["clock_floor_ns"], on_device) + extra[metric]
            row["flags"] = [*flags, *row.get("flags", [])]
            if self.raw:
                row["samples_ns"] = series.samples_ns
            rows.append(self._signed(row))
        return rows

    def _row(self, **fields: object) -> Row:
        return {"schema": SCHEMA, "system": self.meta["system"], **fields}

    def _signed(self, row: Row) -> Row:
        return {**row, "stream_id": self.stream_id}
