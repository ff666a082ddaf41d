"""Kernels that choose: mixtures of experts, sampling and a loss over labels."""

import torch
import torch.nn.functional as F
from torch import arange, rand, randn

from support.index_mutants import Indexed, chance, cut, narrowed, ragged, skewed

TOKENS, EXPERTS, TOP, WIDTH = 96, 8, 2, 16
IGNORED = -100
EXPERT_BUGS = (
    "drops tokens over capacity", "skips an idle expert", "stops at an idle expert",
    "a fixed block count", "drops a partial block", "skips an expert with one token",
    "overwrites the other expert's share",
)  # fmt: skip


def experts_reference(x, weights, gates, choices):
    return torch.einsum("ti,tkio,tk->to", x, weights[choices], gates)


def experts(x, weights, gates, choices, bug=None):
    order = choices.flatten().argsort(stable=True)
    counts = choices.flatten().bincount(minlength=len(weights))
    ends = counts.cumsum(0)
    starts = ends - counts
    tokens = order // TOP
    out, busy = torch.zeros_like(x), 0
    for expert, (a, b) in enumerate(zip(starts.tolist(), ends.tolist())):
        if a == b and bug == "stops at an idle expert":
            break
        if a == b or (b - a == 1 and bug == "skips an expert with one token"):
            continue
        if bug == "drops tokens over capacity":
            b = min(b, a + 2 * len(order) // len(weights))
        if bug == "a fixed block count":
            b = min(b, a + 5 * 16)
        if bug == "drops a partial block":
            b -= (b - a) % 16
        y = x[tokens[a:b]] @ weights[busy if bug == "skips an idle expert" else expert]
        if bug == "overwrites the other expert's share":
            out[tokens[a:b]] = 0
        out.index_add_(0, tokens[a:b], y * gates.flatten()[order[a:b], None])
        busy += 1
    return out


def experts_in_a_loop(x, weights, gates, choices):
    """As in many models, it relies on a token's experts being distinct."""
    out = torch.zeros_like(x)
    for expert, weight in enumerate(weights):
        tokens, ranks = torch.where(choices == expert)
        out[tokens] += gates[tokens, ranks, None] * (x[tokens] @ weight)
    return out


def tokens_and_experts():
    return randn(TOKENS, WIDTH), randn(EXPERTS, WIDTH, WIDTH) / 4


def routing(bias=0):
    top, choices = (randn(TOKENS, EXPERTS) + bias * randn(EXPERTS)).topk(TOP)
    return top.softmax(1), choices


def routed_reference(x, weights, router):
    top, choices = (x @ router).topk(TOP)
    return experts_reference(x, weights, top.softmax(1), choices)


def routed(x, weights, router, bug=None):
    gates, choices = (x @ router).softmax(1).topk(TOP)
    return experts(x, weights, gates / gates.sum(1, keepdim=True), choices, bug)


def routed_in_a_loop(x, weights, router):
    top, choices = F.linear(x, router.T).topk(TOP)
    return experts_in_a_loop(x, weights, top.softmax(1), choices)


def grouped_reference(x, weights, sizes):
    return torch.cat([rows @ weight for rows, weight in zip(x.split(sizes.tolist()), weights)])


def grouped(x, weights, sizes, bug=None):
    if bug == "takes sizes to be equal":
        sizes = torch.full_like(sizes, len(x) // len(sizes))
    if bug == "skips an empty group":
        sizes = sizes[sizes > 0]
    if bug == "8-bit sizes":
        sizes = narrowed(sizes)
    ends = sizes.cumsum(0)
    row = arange(len(x))
    first = row // 16 * 16 if bug == "one group for each tile" else row
    group = (first[:, None] >= ends).sum(1)
    if bug == "steps on one group at a time":
        group = torch.isin(row, ends).cumsum(0)
    out = torch.einsum("ti,tio->to", x, weights[group.clamp(max=len(sizes) - 1)])
    within = row - (ends - sizes)[group.clamp(max=len(sizes) - 1)]
    if bug == "a fixed block count":
        out[within >= 128] = 0
    if bug == "drops a partial tile":
        out[within >= sizes[group] // 16 * 16] = 0
    return out


def sample_reference(logits, top_k, uniforms):
    tokens = []
    for row, k, u in zip(logits, top_k.tolist(), uniforms):
        values, ids = row.sort(descending=True, stable=True)
        passed = int((values[:k].softmax(0).cumsum(0) <= u).sum())
        tokens.append(ids[:k][min(passed, len(ids[:k]) - 1)])
    return torch.stack(tokens)


def sample(logits, top_k, uniforms, bug=None):
    if bug == "the first row's k for all":
        top_k = top_k[:1].expand_as(top_k)
    if bug == "k of at most 64":
        top_k = top_k.clamp(max=64)
    if bug == "k rounded up to 8":
        top_k = (top_k + 7) // 8 * 8
    if bug == "takes k of 1 for no limit":
        top_k = top_k.masked_fill(top_k == 1, logits.shape[1])
    if bug == "misses the last token":
        logits = logits[:, :-1]
    values, ids = logits.sort(dim=1, descending=True, stable=True)
    beyond = arange(values.shape[1]) >= top_k[:, None]
    shift = 0 if bug == "no shift" else values[:, :1]
    weights = (values - shift).float().exp() if bug == "no shift" else (values - shift).exp()
    sums = weights.masked_fill(beyond, 0).cumsum(1)
    total = weights.sum(1, keepdim=True) if bug == "not normalised again" else sums[:, -1:]
    passed = (sums / total <= uniforms[:, None]).sum(1)
    rank = passed.minimum(top_k.clamp(max=values.shape[1]) - 1)
    return ids.gather(1, rank[:, None])[:, 0]


def hard_sampling(logits, top_k, uniforms):
    logits[0, -1] = 5
    return logits * (50 if chance(0.2) else 1), ragged(len(logits), logits.shape[1], 1), uniforms


def loss_reference(logits, labels):
    return F.cross_entropy(logits, labels, ignore_index=IGNORED)


def loss(logits, labels, bug=None):
    counted = labels > 0 if bug == "ignores label 0 too" else labels >= 0
    if bug == "takes ignored labels to come last":
        counted = counted.cumprod(0).bool()
    safe = labels.clamp(min=0)
    if bug == "8-bit labels":
        safe = narrowed(safe)
    picked = logits.gather(1, safe[:, None])[:, 0]
    if bug == "misses a label in the partial block":
        picked = picked * (safe < logits.shape[1] // 128 * 128)
    if bug == "misses a label on a block's edge":
        picked = picked * (safe % 128 != 127)
    losses = logits.logsumexp(1) - picked
    losses = losses * counted if bug == "ignored rows times zero" else losses.where(counted, 0)
    return losses.sum() / (len(labels) if bug == "divides by all rows" else counted.sum())


def loss_by_selection(logits, labels):
    rows = (labels != IGNORED).nonzero()[:, 0]
    return -logits[rows].log_softmax(1)[arange(len(rows)), labels[rows]].mean()


def loss_example():
    labels = torch.randint(1000, (32,))
    labels[-4:] = IGNORED
    return randn(32, 1000), labels


def hard_labels(logits, labels):
    ignored = (rand(32) < rand(())).index_fill(0, torch.randint(32, (1,)), False)
    labels = ragged(32, 999) if chance() else skewed(1000, 32)
    if chance():
        logits[ignored] = torch.nan
    return logits, labels.masked_fill(ignored, IGNORED)


CHOICES = {
    "experts": Indexed(
        experts_reference,
        experts,
        EXPERT_BUGS,
        lambda: (*tokens_and_experts(), *routing()),
        lambda x, weights, gates, choices: (x, weights, *routing(4 * rand(()))),
        experts_in_a_loop,
    ),
    "routed experts": Indexed(
        routed_reference,
        routed,
        EXPERT_BUGS,
        lambda: (*tokens_and_experts(), randn(WIDTH, EXPERTS) / 4),
        lambda x, weights, router: (x + 4 * rand(()) * randn(WIDTH), weights, router),
        routed_in_a_loop,
    ),
    "grouped matmul": Indexed(
        grouped_reference,
        grouped,
        (
            "takes sizes to be equal", "skips an empty group", "8-bit sizes",
            "one group for each tile", "steps on one group at a time", "a fixed block count",
            "drops a partial tile",
        ),
        lambda: (randn(384, WIDTH), randn(6, WIDTH, WIDTH) / 4, torch.full((6,), 64)),
        lambda x, weights, sizes: (x, weights, cut(384, 6).diff()),
    ),
    "top-k sampling": Indexed(
        sample_reference,
        sample,
        (
            "the first row's k for all", "k of at most 64", "k rounded up to 8",
            "takes k of 1 for no limit", "misses the last token", "no shift",
            "not normalised again",
        ),
        lambda: (randn(16, 300), torch.full((16,), 40), rand(16)),
        hard_sampling,
    ),
    "cross-entropy": Indexed(
        loss_reference,
        loss,
        (
            "ignores label 0 too", "takes ignored labels to come last", "8-bit labels",
            "misses a label in the partial block", "misses a label on a block's edge",
            "ignored rows times zero", "divides by all rows",
        ),
        loss_example,
        hard_labels,
        loss_by_selection,
    ),
}  # fmt: skip
