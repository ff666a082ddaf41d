"""Made-up rows, and the collator run in this process."""

import itertools
import json
from pathlib import Path

from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.registry import Registry
from lanekit.model.turn import METRICS
from support.programs import ROOT

ORIGINAL = ROOT / "fixtures" / "original-torch-cpu.jsonl"
BUILT_IN = Registry(KINDS)
_ids = itertools.count()


def measured(system, workload, ns, metric="latency_ns", **fields):
    known = BUILT_IN.find(workload)
    return {
        "schema": "accy.versus/v2", "system": system, "workload": workload, "metric": metric,
        "status": "ok", "oracle": "passed", "samples": 20, "median_ns": ns,
        "p10_ns": ns - ns // 20, "p90_ns": ns + ns // 20,
        "flops": known.flops if known else 1000, "moved_bytes": known.moved_bytes if known else 100,
        **fields,
    }  # fmt: skip


def stream(system, times, foreign=False, each=None, **meta):
    """`times` maps a workload to nanoseconds, or to the status of an unmeasured row."""
    base = {"schema": "accy.versus/v2", "system": system}
    ours = {} if foreign else {"host": "box", "threads": 2, "versions": {"lanekit": "0.1.0"}}
    rows = [{**base, "meta": True, "device": "cpu", "detail": "made up", **ours, **meta}]
    for workload, ns in times.items():
        if isinstance(ns, str):
            oracle = "failed" if ns == "failed" else "skipped"
            note = {"status": ns, "oracle": oracle, "note": f"why {ns}"}
            rows.append({**base, "workload": workload, "metric": "latency_ns", **note})
        else:
            rows += [measured(system, workload, ns, metric, **(each or {})) for metric in METRICS]
    signature = {} if foreign else {"stream_id": f"s{next(_ids)}"}
    return [{**row, **signature} for row in rows]


def paired_run(turns_by_system, workloads=("matmul_f32_256",), run="r"):
    """`turns_by_system` maps a system to a list of turn times for each round."""
    rows = []
    for slot, (system, rounds) in enumerate(turns_by_system.items()):
        for number, turns in enumerate(rounds):
            pairing = {"run": run, "round": number, "slot": slot, "mode": "turns"}
            times = dict.fromkeys(workloads, sorted(turns)[len(turns) // 2])
            each = {"pair": f"{run}{number}", "turns_ns": turns}
            rows += stream(system, times, each=each, pairing=pairing)
    return rows


def swept_run(ns_by_block, workloads, first_slot=0):
    """Four rounds of `mine.py --sweep block=...`. A status may stand for a time."""
    rows = []
    for slot, (block, ns) in enumerate(ns_by_block.items(), first_slot):
        sweep = {"lane": "mine.py", "options": {"block": str(block)}}
        for number in range(4):
            pairing = {"run": "r", "round": number, "slot": slot, "mode": "turns", "sweep": sweep}
            pairing["contender"] = f"mine.py --block={block}"
            each = {"pair": f"r{number}", "turns_ns": [ns]}
            times = dict.fromkeys(workloads, ns)
            rows += stream("mine", times, each=each, pairing=pairing, config={"block": block})
    return rows


def text_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write(name, *streams):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(map(text_of, streams)))
    return name
