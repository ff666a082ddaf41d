"""Made-up races between contenders that lose accuracy."""

import random

import pytest

from support.rows import paired_run


@pytest.fixture
def race():
    def rows_of(times, losses, workloads=("matmul_f32_256",), run="r", noise=0.001, seed=0):
        """`losses` has a list for each lossy contender, with a row's value for each workload."""
        rng, rows = random.Random(seed), []
        for place, workload in enumerate(workloads):
            turns = {
                name: [[int(ns * rng.lognormvariate(0, noise))] for _ in range(5)]
                for name, ns in times.items()
            }
            for row in paired_run(turns, [workload], run):
                is_lossy = "workload" in row and row["system"] in losses
                rows.append({**row, "loss": losses[row["system"]][place]} if is_lossy else row)
        return rows

    return rows_of


@pytest.fixture
def random_race(race):
    def rows_and_losses(seed):
        """Level or far apart, with holes and other tiers, so that every verdict turns up."""
        rng = random.Random(seed)
        workloads = ["matmul_f32_8", "scan_f32_8", "gelu_f32_9"][: rng.randint(1, 3)]
        names = ["ant", "bee", "cow", "doe"][: rng.randint(2, 4)]
        times = {name: rng.choice([10**6, 10**6, 4 * 10**5, 3 * 10**6]) for name in names}
        losses = {
            name: [rng.choice([0, 3e-7, 0.0042, 0.05, 0.125, 2.5, None]) for _ in workloads]
            for name in rng.sample(names, rng.randint(1, len(names)))
        }
        rows = race(times, losses, workloads, noise=rng.choice([0.001, 0.001, 0.2]), seed=seed)
        odd = rng.choice(names), rng.choice(workloads)
        quirk = rng.choice(["", "", "hole", "tier"])
        if quirk == "hole":
            rows = [row for row in rows if (row["system"], row.get("workload")) != odd]
        for row in rows:
            if quirk == "tier" and (row["system"], row.get("workload")) == odd:
                row["math"] = "tf32"
        return rows, losses

    return rows_and_losses
