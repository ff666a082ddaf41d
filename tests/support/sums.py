"""Sums over the part of an array that offsets or lengths name."""

import itertools

import torch


def segment_sums(x, offsets, lost=lambda length: 0):
    bounds = itertools.pairwise(offsets.tolist())
    return torch.stack([x[a : b - lost(b - a)].sum(0) for a, b in bounds])


def prefix_sums(x, lengths):
    return torch.stack([row[:n].sum(0) for row, n in zip(x, lengths.tolist())])
