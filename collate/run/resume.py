"""Reopening a run, so that its remaining rounds are measured as its first ones were."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from collate.run.contenders import Entry
from collate.run.folder import RunFolder
from lanekit.errors import UsageError
from lanekit.meta import REDACTED


def reopen(path: Path, entries: list[Entry]) -> RunFolder:
    """`entries`, if named again, bring their secrets and whatever was mended in versus.toml."""
    folder = RunFolder.reopen(path)
    before = [entry.contender.written for entry in folder.entries]
    if entries and [entry.contender.written for entry in entries] != before:
        raise UsageError(f"{path} is a run of {before}; name the same contenders, or none")
    if entries:
        folder.entries = [_resumed(then, now) for then, now in zip(folder.entries, entries)]
    elif any(REDACTED in entry.contender.env.values() for entry in folder.entries):
        raise UsageError("secrets are not stored with a run; name its contenders again")
    return folder


def _resumed(then: Entry, now: Entry) -> Entry:
    if then.box.via and not now.box.via:  # a launcher that is not named again still applies
        return replace(then, contender=replace(then.contender, env=now.contender.env))
    return replace(now, contender=replace(now.contender, arguments=then.contender.arguments))


def check_same_settings(folder: RunFolder, given: Mapping[str, object]) -> None:
    """`given` holds the options on the command line, by name."""
    plan = folder.plan
    stored = {
        "workload": plan.workloads,
        "rounds": plan.rounds,
        "budget": plan.budget_s,
        "threads": plan.threads,
        "timeout": plan.timeout_s,
        "cooldown": plan.cooldown_s,
        "alternate": plan.alternate,
    }
    for name, value in stored.items():
        if given.get(name, value) != value:
            raise UsageError(f"{folder.path} began with --{name} {value}; leave the option out")
    if given.get("via") and not any(entry.box.via for entry in folder.entries):
        raise UsageError(f"{folder.path} began without --via; to add it, name the contenders again")
