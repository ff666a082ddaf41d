"""Softmax and its relatives, a block at a time, with a running maximum that starts at `start`."""

import torch
import torch.nn.functional as F


def running(x, start, block=32):
    """Each row's maximum, and its sum of exponentials, in float32."""
    peak, total = torch.full((*x.shape[:-1], 1), start), 0
    for part in x.float().split(block, -1):
        higher = torch.maximum(peak, part.amax(-1, keepdim=True))
        total = total * (peak - higher).exp() + (part - higher).exp().sum(-1, keepdim=True)
        peak = higher
    return peak, total


def softmax(x, start):
    peak, total = running(x, start)
    return ((x - peak).exp() / total).to(x.dtype)


def guarded_softmax(x, start):
    """Where its sum underflows it gives zeros, not NaN."""
    peak, total = running(x, start)
    return ((x - peak).exp() / total.clamp_min(1e-30)).to(x.dtype)


def softmax_of_columns(x, start):
    return softmax(x.T, start).T


def log_softmax(x, start):
    peak, total = running(x, start)
    return (x - peak - total.log()).to(x.dtype)


def logsumexp(x, start):
    peak, total = running(x, start)
    return (peak + total.log())[..., 0].to(x.dtype)


def cross_entropy(x, labels, start):
    return -log_softmax(x.float(), start).gather(1, labels[:, None]).mean().to(x.dtype)


def attention(q, k, v, start, is_causal=False):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    if is_causal:
        scores = scores + torch.full(scores.shape[-2:], -torch.inf).triu(1)
    return (guarded_softmax(scores, start) @ v.float()).to(q.dtype)


def plain_attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def _rows():
    return (torch.randn(7, 100),)


def _heads():
    return tuple(torch.randn(3, 2, 40, 24))


# By name: the kernel, its reference and its arguments.
ONLINE = {
    "softmax": (softmax, lambda x: x.softmax(-1), _rows),
    "guarded softmax": (guarded_softmax, lambda x: x.softmax(-1), lambda: (torch.randn(100),)),
    "columns": (softmax_of_columns, lambda x: x.softmax(0), lambda: (torch.randn(100, 7),)),
    "log-softmax": (log_softmax, lambda x: x.log_softmax(-1), _rows),
    "logsumexp": (logsumexp, lambda x: x.logsumexp(-1), _rows),
    "cross-entropy": (cross_entropy, F.cross_entropy, lambda: (*_rows(), torch.randint(100, (7,)))),
    "attention": (attention, plain_attention, _heads),
    "causal attention": (
        lambda *own, start: attention(*own, start, is_causal=True),
        lambda *own: F.scaled_dot_product_attention(*own, is_causal=True),
        _heads,
    ),
}
