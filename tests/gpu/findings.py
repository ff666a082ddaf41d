"""What `make gpu-check` makes of its rows: lines of text, each with whether all was well."""

from lanekit.model import intervals

CUT_SHORT = "not reached: the time ran out, or the log has the cause"


def labelled(rows, label):
    streams = {row["stream_id"] for row in rows if row.get("label") == label}
    return [row for row in rows if row["stream_id"] in streams]


def _by_workload(rows, metric):
    """A later row withdraws an earlier one."""
    return {
        r["workload"]: r for r in rows if r.get("metric") == metric or r.get("status", "ok") != "ok"
    }


def verified(rows, names):
    found = _by_workload(rows, "kernel_ns")
    passed = [row for row in found.values() if row["status"] == "ok"]
    on_device = sum(row["timer"] == "device" for row in passed)
    yield f"{len(passed)} of {len(names)} pass, {on_device} with device time", True
    for name, row in found.items():
        if row["status"] != "ok":
            yield f"{name}: {row['status']}: {row['note']}", False
    if len(found) < len(names):
        yield f"{len(names) - len(found)} {CUT_SHORT}", False


def timers(rows, others, names):
    ours, theirs = _by_workload(rows, "kernel_ns"), {row["workload"]: row for row in others}
    yield (
        f"{'in µs':16}{'kernel_ns':>11}{'profiler':>11}{'do_bench':>11}{'ours - profiler':>20}",
        True,
    )
    for name in names:
        row, other = ours.get(name, {}), theirs.get(name, {})
        times = (row.get("median_ns"), other.get("profiler_ns"), other.get("do_bench_ns"))
        text = f"{name:16}" + "".join(
            f"{ns / 1000:11.2f}" if ns else f"{'none':>11}" for ns in times
        )
        if row.get("timer") != "device" or not times[1]:
            yield f"{text}  no device time on one side", False
            continue
        gap_ns = times[0] - times[1]
        yield (
            f"{text}{gap_ns / 1000:+11.2f}{gap_ns / times[1]:+9.1%}",
            abs(gap_ns) <= max(1000, 0.02 * times[1]),
        )
    if floor_ns := next((row.get("timer_floor_ns") for row in rows), None):
        yield f"kernel_ns includes the timer's floor, {floor_ns / 1000:.2f} µs.", True
    yield "The target is 2% or 1 µs. do_bench empties L2 first, and has no gate.", True


def turns(rows):
    for metric in ("latency_ns", "kernel_ns"):
        base, *others = (
            {
                r["pair"]: r["turns_ns"]
                for r in labelled(rows, label)
                if r.get("metric") == metric and "pair" in r
            }
            for label in ("base", "same", "slowed")
        )
        for title, own, truth in zip(("itself", "2% more work"), others, (1.0, 1.02)):
            rounds = [(own[pair], base[pair]) for pair in own if pair in base]
            if len(rounds) < 3:
                yield f"{metric}, {title}: three rounds {CUT_SHORT}", False
                continue
            estimate = intervals.paired(rounds)
            low, high = estimate.interval()
            verdict = intervals.verdict((low, high), margin=0.01)
            text = f"{estimate.ratio:.4f}× ({low:.4f} to {high:.4f}) in {len(rounds)} rounds"
            is_right = verdict == "slower" if truth > 1 else verdict in ("same", "unclear")
            yield f"{metric}, {title}: {text}, {verdict}", is_right


def same_device(rows, torch_rows):
    for meta, torch in zip(rows[:1], torch_rows):
        ours, theirs = meta.get("device_identity"), torch.get("device_identity")
        is_gpu = meta["device_type"] != "cpu"
        yield f"{meta['detail']}; on {meta['device']}, {ours}", is_gpu and theirs in (ours, None)
        yield from ((warning, False) for warning in meta.get("warnings", ()))


def tests(results):
    passed = sum(result.get("outcome") == "passed" for result in results.values())
    yield f"{passed} of {len(results)} tests pass", True
    for name, result in results.items():
        if (outcome := result.get("outcome", "passed")) != "passed":
            yield f"{name}: {outcome}: {result['cause'][:300]}", outcome == "skipped"
    if left := [name for name, result in results.items() if not result]:
        yield f"{', '.join(left)} {CUT_SHORT}", False
