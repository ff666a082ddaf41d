"""A linear layer, ways to prepare its weight, and a race against it."""

import json
from pathlib import Path

import numpy as np

from versus import compare

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((4, 16), np.float32), RNG.standard_normal((6, 16), np.float32)


def linear(x, w):
    return x @ w.T


def transposed(x, w):
    return x, np.ascontiguousarray(w.T)


def rounded(x, w):
    return x, np.round(w * 4) / 4


def race(time, args=(X, W), **contenders):
    contenders = {"plain": time.costing(20, linear), **contenders}
    return compare(contenders, args, reference=linear, seed=0, time_limit=0.01)


def rows_of(result):
    result.save("rows.jsonl")
    return [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]
