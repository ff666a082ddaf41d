"""What the desk asks of one box."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Contender:
    slot: int
    written: str  # as the user wrote it, less any secrets
    script: str | None = None  # a lane script: absolute, or relative to the folder of lanekit
    command: list[str] | None = None  # or a foreign producer, with {workload} in it
    arguments: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    checkout: str | None = None
    label: str | None = None
    box: str | None = None
    optional: bool = False  # left out quietly if it cannot run


@dataclass(frozen=True)
class Plan:
    run: str
    contenders: list[Contender]
    workloads: list[str]
    rounds: int
    budget_s: float  # for each contender, workload and round
    threads: int | None = None
    cooldown_s: float = 0.0
    timeout_s: float | None = None
    alternate: bool = False  # whole processes, even where turns are possible
    wait: bool = True  # for another run on the machine to end
    stall_s: float | None = None  # give up when the desk is silent for this long
    done: list[tuple[int, str]] = field(default_factory=list)  # (round, workload)
    settled: list[tuple[int, str]] = field(default_factory=list)  # (slot, workload) not to retry

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Plan:
        pairs = {name: [tuple(pair) for pair in fields[name]] for name in ("done", "settled")}
        contenders = [Contender(**contender) for contender in fields["contenders"]]
        return cls(**{**fields, **pairs, "contenders": contenders})
