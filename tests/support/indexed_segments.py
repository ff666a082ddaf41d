"""Sums and maxima over segments: bags, scatters and sparse products, in torch, NumPy and JAX."""

from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import arange, rand, randint, randn

from support.index_mutants import Indexed, chance, cut, narrowed, ragged, skewed

BINS = 16


def bag_reference(table, ids, offsets, weights):
    spans = pairwise(offsets.tolist())
    return torch.stack([weights[a:b] @ table[ids[a:b]] for a, b in spans])


def bag(table, ids, offsets, weights, bug=None):
    if bug == "takes bags to be equal":
        offsets = arange(len(offsets)) * (len(ids) // (len(offsets) - 1))
    if bug == "8-bit ids":
        ids = narrowed(ids)
    place = arange(len(ids))
    owner = (place[:, None] >= offsets[1:]).sum(1)
    within = place - offsets[owner]
    if bug == "takes id 0 for padding":
        weights = weights * (ids != 0)
    if bug == "a fixed block count":
        weights = weights * (within < 32)
    if bug == "drops the tail of an unrolled loop":
        weights = weights * (within < offsets.diff()[owner] // 4 * 4)
    if bug == "loses repeats":
        dense = table.new_zeros(len(offsets) - 1, len(table))
        return dense.index_put((owner, ids), weights) @ table
    terms = table[ids] * weights[:, None]
    out = table.new_zeros(len(offsets) - 1, table.shape[1]).index_add(0, owner, terms)
    if bug == "an empty bag takes the next term":
        empty = offsets.diff() == 0
        out[empty] = terms[offsets[:-1][empty].clamp(max=len(ids) - 1)]
    return out


def bag_by_library(table, ids, offsets, weights):
    return F.embedding_bag(ids, table, offsets[:-1], mode="sum", per_sample_weights=weights)


def add_reference(base, index, source):
    return base.index_add(0, index, source)


def add(base, index, source, bug=None):
    if bug == "loses repeats":
        return base.index_put((index,), base[index] + source)
    if bug == "8-bit index":
        index = narrowed(index)
    order = arange(len(index)) if bug == "takes the index to be sorted" else index.argsort()
    rows, counts = index[order].unique_consecutive(return_counts=True)
    run = torch.repeat_interleave(counts)
    within = arange(len(index)) - (counts.cumsum(0) - counts)[run]
    terms = source[order]
    if bug == "a fixed block count":
        terms = terms * (within < 32)[:, None]
    if bug == "takes row 0 for padding":
        terms = terms * (index[order] > 0)[:, None]
    if bug == "misses the last row":
        terms = terms * (index[order] < len(base) - 1)[:, None]
    sums = source.new_zeros(len(rows), source.shape[1]).index_add(0, run, terms)
    return base.index_put((rows,), sums if bug == "overwrites the base" else base[rows] + sums)


def add_by_product(base, index, source):
    return base + F.one_hot(index, len(base)).T.to(source.dtype) @ source


def max_reference(source, index):
    out = source.new_zeros(BINS, source.shape[1])
    return out.index_reduce(0, index, source, "amax", include_self=False)


def maximum(source, index, bug=None):
    member = index == arange(BINS)[:, None]
    if bug == "a fixed block count":
        member = member & (member.cumsum(1) <= 64)
    if bug == "loses a neighbour's repeat":
        member = member & (index != index.roll(1))
    if bug == "drops the last element":
        member = member & (arange(len(index)) < len(index) - 1)
    least = {"starts from zero": 0, "starts from -10,000": -1e4}.get(bug, -torch.inf)
    out = source.where(member[..., None], least).amax(1)
    counts = member.sum(1)
    if bug == "skips an empty bin":
        out = out[(counts == 0).int().argsort(stable=True)]
    if bug == "8-bit counts":
        counts = narrowed(counts)
    return out if bug == "infinite when empty" else out.where(counts[:, None] > 0, 0)


def hard_maxima(source, index):
    return source * (1e5 if chance(0.3) else 1), skewed(BINS, 256) * (not chance(0.1))


def softmax_reference(scores, ids):
    out = torch.zeros_like(scores)
    for segment in ids.unique():
        out[ids == segment] = scores[ids == segment].softmax(0)
    return out


def softmax(scores, ids, bug=None):
    """It relies on the ids being sorted, as the example's are."""
    place = arange(len(ids))
    if bug == "takes segments to be equal":
        ids = place // (len(ids) // BINS)
    step = ids.diff(prepend=ids[:1])
    is_first = step == 1 if bug == "misses a step over an empty segment" else step > 0
    if bug == "loses the carry between blocks":
        is_first = is_first | ((place % 64 == 0) & (place > 0))
    if bug == "looks at every other id":
        is_first = is_first & (place % 2 == 0)
    run = is_first.cumsum(0)
    peaks = torch.zeros_like(scores).index_reduce(0, run, scores, "amax", include_self=False)
    weights = (scores - (scores.amax(0) if bug == "one maximum for all" else peaks[run])).exp()
    within = place - torch.searchsorted(run, run)
    terms = weights * (within < 32)[:, None] if bug == "a fixed block count" else weights
    sums = torch.zeros_like(scores).index_add(0, run, terms)
    if bug == "skips a segment of one":
        weights = weights * (run.bincount()[run] > 1)[:, None]
    return weights / sums[run]


def hard_scores(scores, ids):
    ids = skewed(BINS, len(ids)).sort()[0]
    return scores + (1000 * randn(BINS, 1)[ids] if chance(0.3) else 0), ids


def sparse_reference(starts, columns, values, dense):
    return np.stack([values[a:b] @ dense[columns[a:b]] for a, b in pairwise(starts)])


def sparse(starts, columns, values, dense, bug=None):
    if bug == "takes rows to be equal":
        starts = np.arange(len(starts)) * (len(values) // (len(starts) - 1))
    if bug == "8-bit columns":
        columns = narrowed(columns)
    counts = np.diff(starts)
    row = np.repeat(np.arange(len(counts)), counts)
    within = np.arange(len(values)) - starts[row]
    if bug == "skips an empty row":
        row = np.unique(row, return_inverse=True)[1]
    if bug == "a fixed block count":
        values = values * (within < 32)
    if bug == "drops the tail of an unrolled loop":
        values = values * (within < counts[row] // 4 * 4)
    if bug == "takes column 0 for padding":
        values = values * (columns > 0)
    if bug == "misses the last column":
        values = values * (columns < len(dense) - 1)
    terms = values[:, None] * dense[columns]
    if bug == "reduceat on an empty row":
        return np.add.reduceat(np.vstack([terms, 0 * terms[:1]]), starts[:-1])
    out = np.zeros((len(counts), dense.shape[1]), dense.dtype)
    np.add.at(out, row, terms)
    return out


def sparse_example():
    columns = rand(32, 300).topk(8)[1].sort()[0].flatten()
    return arange(0, 257, 8), columns, randn(256), randn(300, 8)


def hard_sparse(starts, columns, values, dense):
    starts = cut(256, 32)
    rows = [torch.randperm(300)[:count].sort()[0] for count in starts.diff()]
    return starts, torch.cat(rows), values, dense


def pool_reference(x, lengths):
    rows = zip(x, lengths)
    return np.stack([row[:n].sum(0) / max(len(row[:n]), 1) for row, n in rows])


def pool(x, lengths, bug=None):
    ends = {
        "ignores the lengths": np.full_like(lengths, x.shape[1]),
        "the first row's length for all": np.full_like(lengths, lengths[0]),
        "drops a partial block": lengths // 32 * 32,
        "reads a whole partial block": (lengths + 31) // 32 * 32,
        "8-bit lengths": narrowed(lengths),
        "one too many": lengths + 1,
    }.get(bug, lengths)
    used = (np.arange(x.shape[1]) < ends[:, None])[..., None]
    sums = (x * used if bug == "padding times zero" else np.where(used, x, 0)).sum(1)
    counts = used.sum(1).astype(x.dtype)
    return sums / (counts if bug == "NaN when empty" else np.maximum(counts, 1))


def hard_pooling(x, lengths):
    lengths = ragged(len(x), x.shape[1])
    unused = (arange(x.shape[1]) >= lengths[:, None])[..., None]
    return x.masked_fill(unused & chance(), torch.nan), lengths


def mean_reference(x, ids):
    member = (ids == np.arange(BINS)[:, None]).astype(x.dtype)
    return member @ x / member.sum(1, keepdims=True).clip(1)


def mean(x, ids, bug=None):
    jnp = x.__array_namespace__()
    if bug == "takes ids to be sorted":
        ids = jnp.sort(ids)
    if bug == "takes id 0 for padding":
        x = x * (ids > 0)[:, None]
    if bug == "a fixed block count":
        x = x * (jnp.tril(ids == ids[:, None]).sum(1) <= 64)[:, None]
    sums = jnp.zeros((BINS, x.shape[1]), x.dtype).at[ids]
    sums = sums.set(x) if bug == "loses repeats" else sums.add(x)
    counts = jnp.zeros(BINS, ids.dtype).at[ids].add(1)
    if bug == "8-bit counts":
        counts = counts.astype("int8")
    if bug == "takes counts to be equal":
        counts = jnp.full(BINS, len(ids) // BINS)
    if bug == "skips an empty segment":
        sums, counts = (y[jnp.argsort(counts == 0)] for y in (sums, counts))
    return sums / (counts if bug == "NaN when empty" else counts.clip(1))[:, None].astype(x.dtype)


def lookup_reference(table, ids, positions, places):
    return table[ids] + places[positions]


def lookup(table, ids, positions, places, bug=None):
    jnp = table.__array_namespace__()
    count = jnp.arange(ids.shape[1])
    positions = {
        "ignores the positions": count + 0 * positions,
        "the first row's positions for all": positions[:1] + 0 * positions,
        "counts on from the first position": (positions[:, :1] + count) % len(places),
        "a table as long as the row": positions.clip(max=len(count) - 1),
    }.get(bug, positions)
    ids = {
        "8-bit ids": narrowed(ids),
        "misses the last id": ids.clip(max=len(table) - 2),
    }.get(bug, ids)
    rows = jnp.take(table, ids.ravel(), axis=0).reshape(*ids.shape, -1)
    if bug == "takes id 0 for padding":
        rows = rows * (ids > 0)[..., None]
    if bug == "loses a neighbour's repeat":
        rows = rows * (ids != jnp.roll(ids, 1, 1))[..., None]
    return (positions[..., None] == jnp.arange(len(places))).astype(places.dtype) @ places + rows


def to_numpy(x):
    return x.numpy().copy()


def to_jax(x):
    import jax.numpy as jnp

    return jnp.asarray(x.numpy())


SEGMENTS = {
    "embedding bag": Indexed(
        bag_reference,
        bag,
        (
            "takes bags to be equal", "8-bit ids", "takes id 0 for padding", "a fixed block count",
            "drops the tail of an unrolled loop", "loses repeats",
            "an empty bag takes the next term",
        ),
        lambda: (randn(1000, 8), randint(1000, (128,)), arange(0, 129, 8), rand(128)),
        lambda table, ids, offsets, weights: (table, ragged(128, 999), cut(128, 16), weights),
        bag_by_library,
    ),
    "scatter-add": Indexed(
        add_reference,
        add,
        (
            "loses repeats", "8-bit index", "takes the index to be sorted", "a fixed block count",
            "takes row 0 for padding", "misses the last row", "overwrites the base",
        ),
        lambda: (torch.zeros(400, 8), randint(400, (128,)), randn(128, 8)),
        lambda base, index, source: (
            torch.randn_like(base), skewed(400, 128) if chance() else ragged(128, 399), source
        ),
        add_by_product,
    ),
    "scatter-max": Indexed(
        max_reference,
        maximum,
        (
            "a fixed block count", "loses a neighbour's repeat", "drops the last element",
            "starts from zero", "starts from -10,000", "skips an empty bin", "8-bit counts",
            "infinite when empty",
        ),
        lambda: (randn(256, 8), randint(BINS, (256,))),
        hard_maxima,
    ),
    "segment softmax": Indexed(
        softmax_reference,
        softmax,
        (
            "takes segments to be equal", "misses a step over an empty segment",
            "loses the carry between blocks", "looks at every other id", "one maximum for all",
            "a fixed block count", "skips a segment of one",
        ),
        lambda: (randn(128, 4), arange(BINS).repeat_interleave(8)),
        hard_scores,
    ),
    "sparse product in NumPy": Indexed(
        sparse_reference,
        sparse,
        (
            "takes rows to be equal", "8-bit columns", "skips an empty row", "a fixed block count",
            "drops the tail of an unrolled loop", "takes column 0 for padding",
            "misses the last column", "reduceat on an empty row",
        ),
        sparse_example,
        hard_sparse,
        convert=to_numpy,
    ),
    "pooling in NumPy": Indexed(
        pool_reference,
        pool,
        (
            "ignores the lengths", "the first row's length for all", "drops a partial block",
            "reads a whole partial block", "8-bit lengths", "one too many", "padding times zero",
            "NaN when empty",
        ),
        lambda: (randn(6, 320, 8), torch.full((6,), 128)),
        hard_pooling,
        convert=to_numpy,
    ),
}  # fmt: skip
IN_JAX = {
    "segment mean in JAX": Indexed(
        mean_reference,
        mean,
        (
            "takes ids to be sorted", "takes id 0 for padding", "a fixed block count",
            "loses repeats", "8-bit counts", "takes counts to be equal", "skips an empty segment",
            "NaN when empty",
        ),
        lambda: (randn(256, 8), randint(BINS, (256,))),
        lambda x, ids: (x, skewed(BINS, 256)),
        convert=to_jax,
    ),
    "embeddings in JAX": Indexed(
        lookup_reference,
        lookup,
        (
            "ignores the positions", "the first row's positions for all",
            "counts on from the first position", "a table as long as the row", "8-bit ids",
            "misses the last id", "takes id 0 for padding", "loses a neighbour's repeat",
        ),
        lambda: (randn(1000, 8), randint(1000, (4, 16)), arange(16).repeat(4, 1), randn(64, 8)),
        lambda table, ids, positions, places: (
            table, ragged(64, 999).view(4, 16), ragged(64, 63).view(4, 16), places
        ),
        convert=to_jax,
    ),
} if find_spec("jax") else {}  # fmt: skip
