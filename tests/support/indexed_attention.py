"""Attention over pages, packed sequences and padding, with its cache and its positions."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import arange, randn, randperm

from support.index_mutants import Indexed, chance, cut, narrowed, ragged

PAGE, WIDTH = 16, 16
SCALE = WIDTH**-0.5


def paged_reference(q, keys, values, table, lengths):
    out = torch.zeros_like(q)
    for row, length in enumerate(lengths.tolist()):
        k, v = (cache[table[row]].flatten(0, 1)[:length] for cache in (keys, values))
        out[row] = (k @ q[row] * SCALE).softmax(0) @ v
    return out


def paged(q, keys, values, table, lengths, bug=None):
    if bug == "ignores the table":
        table = arange(table.numel()).view_as(table)
    if bug == "takes pages to be adjacent":
        table = (table[:, :1] + arange(table.shape[1])) % len(keys)
    if bug == "drops a partial page":
        lengths = lengths // PAGE * PAGE
    if bug == "reads a whole partial page":
        lengths = (lengths + PAGE - 1) // PAGE * PAGE
    if bug == "takes the first row to be the longest":
        lengths = lengths.minimum(lengths[0])
    place = arange(table.shape[1] * PAGE)
    slots = table[:, place // PAGE] * PAGE + place % PAGE
    k, v = keys.flatten(0, 1)[slots], values.flatten(0, 1)[slots]
    unused = place >= lengths[:, None]
    weights = (torch.einsum("bsd,bd->bs", k, q) * SCALE).masked_fill(unused, -torch.inf).softmax(1)
    if bug != "NaN when empty":
        weights = weights.masked_fill(unused, 0)
    if bug != "stale slots times zero":
        v = v.masked_fill(unused[..., None], 0)
    return torch.einsum("bs,bsd->bd", weights, v)


def paged_online(q, keys, values, table, lengths):
    rows = []
    for query, pages, length in zip(q, table, lengths.tolist()):
        peak, total, out = query.new_tensor(-torch.inf), 0, torch.zeros_like(query)
        for page, start in zip(pages, range(0, length, PAGE)):
            scores = keys[page, : length - start] @ query * SCALE
            before, peak = peak, peak.maximum(scores.max())
            kept, weights = (before - peak).exp(), (scores - peak).exp()
            total = total * kept + weights.sum()
            out = out * kept + weights @ values[page, : length - start]
        rows.append(out / total if length > 0 else out)
    return torch.stack(rows)


def hard_pages(q, keys, values, table, lengths):
    table, lengths = randperm(len(keys)).view_as(table), ragged(len(q), 4 * PAGE)
    if chance():
        unused = (arange(4 * PAGE) >= lengths[:, None]).view(-1, PAGE)
        for cache in (keys, values):
            cache[table.flatten()] = cache[table.flatten()].masked_fill(
                unused[..., None], torch.nan
            )
    return q, keys, values, table, lengths


def write_reference(cache, new, slots):
    for row, slot in zip(new, slots.tolist()):
        cache[slot // PAGE, slot % PAGE] = row


def write(cache, new, slots, bug=None):
    if bug == "ignores the slots":
        slots = arange(len(new))
    if bug == "takes slots to be adjacent":
        slots = (slots[0] + arange(len(new))) % (len(cache) * PAGE)
    if bug == "takes slots to rise":
        slots = slots.sort()[0]
    if bug == "8-bit slots":
        slots = narrowed(slots)
    if bug == "takes slot 0 for padding":
        new, slots = new[slots > 0], slots[slots > 0]
    pages = slots // PAGE
    within = slots % PAGE
    if bug == "offset from the token's number":
        within = arange(len(new)) % PAGE
    if bug == "one page for each block of tokens":
        pages = pages[::PAGE].repeat_interleave(PAGE)
    if bug == "clears the page first":
        cache[pages] = 0
    cache[pages, within] = new


def write_backwards(cache, new, slots):
    cache.view(-1, WIDTH).index_copy_(0, slots.flip(0), new.flip(0))


def packed_reference(q, k, v, offsets):
    out = torch.zeros_like(q)
    for a, b in pairwise(offsets.tolist()):
        future = torch.ones(b - a, b - a, dtype=torch.bool).triu(1)
        out[a:b] = (q[a:b] @ k[a:b].T * SCALE).masked_fill(future, -torch.inf).softmax(1) @ v[a:b]
    return out


def packed(q, k, v, offsets, bug=None):
    place, lengths = arange(len(q)), offsets.diff()
    if bug == "takes lengths to be equal":
        offsets = arange(len(offsets)) * (len(q) // len(lengths))
    if bug == "starts on a block's edge":
        offsets = offsets // 16 * 16
    if bug == "stops at an empty sequence":
        offsets = offsets[: 1 + int((lengths > 0).cumprod(0).sum())]
    start = offsets[torch.searchsorted(offsets, place, right=True) - 1]
    seen = place >= start[:, None]
    seen = seen & (place <= place[:, None])
    if bug == "a fixed block count":
        seen = seen & (place < start[:, None] + 64)
    if bug == "takes the first sequence to be the longest":
        seen = seen & (place <= start[:, None] + lengths[0])
    if bug == "sees the whole of its first block":
        seen = (place >= start[:, None] // 16 * 16) & (place <= place[:, None])
    out = (q @ k.T * SCALE).masked_fill(~seen, -torch.inf).softmax(1) @ v
    if bug == "skips a sequence of one":
        out[offsets[:-1][lengths == 1]] = 0
    return out


def packed_by_library(q, k, v, offsets):
    parts = zip(*(x[None].tensor_split(offsets[1:-1].tolist(), 1) for x in (q, k, v)))
    return torch.cat([F.scaled_dot_product_attention(*part, is_causal=True)[0] for part in parts])


def padded_reference(q, k, v, lengths):
    rows = zip(q, k, v, lengths.tolist())
    return torch.stack([(a @ b[:n].T * SCALE).softmax(1) @ c[:n] for a, b, c, n in rows])


def padded(q, k, v, lengths, bug=None):
    if bug == "drops a partial block":
        lengths = lengths // 16 * 16
    if bug == "reads a whole partial block":
        lengths = (lengths + 15) // 16 * 16
    if bug == "takes lengths to fall":
        lengths = lengths.cummin(0)[0]
    if bug == "at least one key":
        lengths = lengths.clamp(min=1)
    unused = arange(k.shape[1]) >= lengths[:, None]
    scores = q @ k.mT * SCALE
    if bug == "masks by adding -10,000":
        scores = scores - 1e4 * unused[:, None]
    else:
        scores = scores.masked_fill(unused[:, None], -torch.inf)
    weights = scores.softmax(2)
    if bug != "NaN when empty":
        weights = weights.masked_fill(unused[:, None], 0)
    return weights @ (v if bug == "padding times zero" else v.masked_fill(unused[..., None], 0))


def hard_padding(q, k, v, lengths):
    lengths = ragged(len(q), k.shape[1])
    if chance():
        unused = (arange(k.shape[1]) >= lengths[:, None])[..., None]
        k, v = (x.masked_fill(unused, torch.nan) for x in (k, v))
    return q, k, v, lengths


def rotary_reference(x, cos, sin, positions):
    a, b = x.chunk(2, -1)
    c, s = cos[positions][:, None], sin[positions][:, None]
    return torch.cat([a * c - b * s, b * c + a * s], -1)


def rotary(x, cos, sin, positions, bug=None):
    if bug == "ignores the positions":
        positions = arange(len(x))
    if bug == "counts on from the first position":
        positions = (positions[0] + arange(len(x))) % len(cos)
    if bug == "counts on within a block":
        positions = (positions[::16, None] + arange(16)).flatten() % len(cos)
    if bug == "8-bit positions":
        positions = narrowed(positions)
    if bug == "positions in bfloat16":
        positions = positions.bfloat16().long().clamp(max=len(cos) - 1)
    if bug == "a table as long as the batch":
        positions = positions.clamp(max=len(x) - 1)
    if bug == "takes positions to rise":
        positions = positions.sort()[0]
    half = cos.shape[1]
    column = arange(2 * half)
    at = positions[:, None] * half + column % half
    partner = x[..., (column + half) % (2 * half)]
    turned = torch.where(column < half, -partner, partner)
    return x * cos.flatten()[at][:, None] + turned * sin.flatten()[at][:, None]


def rotary_example():
    theta = arange(512)[:, None] * 1e4 ** (-arange(8) / 8)
    return randn(64, 2, 16), theta.cos(), theta.sin(), arange(64)


ATTENTION = {
    "paged attention": Indexed(
        paged_reference,
        paged,
        (
            "ignores the table", "takes pages to be adjacent", "drops a partial page",
            "reads a whole partial page", "takes the first row to be the longest",
            "NaN when empty", "stale slots times zero",
        ),
        lambda: (
            randn(6, WIDTH), randn(24, PAGE, WIDTH), randn(24, PAGE, WIDTH),
            arange(24).view(6, 4), torch.full((6,), 64),
        ),
        hard_pages,
        paged_online,
    ),
    "cache write": Indexed(
        write_reference,
        write,
        (
            "ignores the slots", "takes slots to be adjacent", "takes slots to rise", "8-bit slots",
            "takes slot 0 for padding", "offset from the token's number",
            "one page for each block of tokens", "clears the page first",
        ),
        lambda: (torch.zeros(32, PAGE, WIDTH), randn(48, WIDTH), arange(48)),
        lambda cache, new, slots: (torch.randn_like(cache), new, randperm(32 * PAGE)[:48]),
        write_backwards,
        {"inplace": [0]},
    ),
    "packed attention": Indexed(
        packed_reference,
        packed,
        (
            "takes lengths to be equal", "starts on a block's edge", "stops at an empty sequence",
            "a fixed block count", "takes the first sequence to be the longest",
            "sees the whole of its first block", "skips a sequence of one",
        ),
        lambda: (*(randn(128, WIDTH) for _ in range(3)), arange(0, 129, 32)),
        lambda q, k, v, offsets: (q, k, v, cut(128, 4)),
        packed_by_library,
    ),
    "padded attention": Indexed(
        padded_reference,
        padded,
        (
            "drops a partial block", "reads a whole partial block", "takes lengths to fall",
            "at least one key", "masks by adding -10,000", "NaN when empty", "padding times zero",
        ),
        lambda: (
            randn(4, 8, WIDTH), randn(4, 64, WIDTH), randn(4, 64, WIDTH),
            torch.tensor([64, 48, 32, 16]),
        ),
        hard_padding,
    ),
    "rotary": Indexed(
        rotary_reference,
        rotary,
        (
            "ignores the positions", "counts on from the first position",
            "counts on within a block", "8-bit positions", "positions in bfloat16",
            "a table as long as the batch", "takes positions to rise",
        ),
        rotary_example,
        lambda x, cos, sin, positions: (x, cos, sin, ragged(64, 511)),
    ),
}  # fmt: skip
