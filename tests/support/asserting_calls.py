"""Calls in which a GPU's kernel would assert. Each takes a value and a device."""

import math
from functools import partial

import torch
import torch.nn.functional as F

_INDICES = [-100, -6, -5, -2, -1, 0, 1, 4, 5, 14, 15, -15, -16]
_FLOATS = [-math.inf, -1e-6, -0.0, 0.5, 1.0, 1.000001, math.nan]
ones = torch.ones


def _at(call, values=_INDICES):
    """`call` takes a 3 by 5 matrix, and three values of which the last is the one tried."""

    def on(value, device):
        with torch.device(device):
            return call(ones(3, 5), torch.tensor([type(value)(0), type(value)(0), value]))

    return on, values


def _assign(x, at):
    x[:, at] = 2.0


_of_floats = partial(_at, values=_FLOATS)
CALLS = {
    "index": _at(lambda x, at: x[:, at]),
    "index after a mask": _at(lambda x, at: x.expand(2, 3, 5)[ones(2, 3).tril().bool(), at]),
    "assignment": _at(_assign),
    "index_put": _at(lambda x, at: x.T.index_put((at,), ones(3), accumulate=True)),
    "gather": _at(lambda x, at: x.gather(-1, at[:, None])),
    "gather out": _at(lambda x, at: torch.gather(x, 1, at[:, None], out=ones(3, 1))),
    "scatter": _at(lambda x, at: x.scatter_(1, at[:, None], 2.0)),
    "scatter_add": _at(lambda x, at: x.scatter_add(1, at[:, None], x)),
    "scatter_reduce": _at(lambda x, at: x.scatter_reduce(1, at[:, None], x, "amax")),
    "index_select": _at(lambda x, at: x.index_select(1, at)),
    "index_add": _at(lambda x, at: x.index_add_(1, at, ones(3, 3))),
    "index_copy": _at(lambda x, at: x.index_copy(1, at, ones(3, 3))),
    "index_fill": _at(lambda x, at: x.index_fill(1, at, 2.0)),
    "index_reduce": _at(lambda x, at: x.index_reduce(1, at, ones(3, 3), "prod")),
    "take": _at(torch.take),
    "put": _at(lambda x, at: x.put_(at, ones(3))),
    "embedding": _at(lambda x, at: F.embedding(at, x.T)),
    "embedding_renorm": _at(lambda x, at: torch.embedding_renorm_(ones(5, 3), at, 1.0, 2.0)),
    "embedding_bag": _at(lambda x, at: F.embedding_bag(at[None], ones(5, 3))),
    "bags' offsets": _at(lambda x, at: F.embedding_bag(ones(4).long(), x, at), [0, 1, 4, 5]),
    "max_unpool": _at(lambda x, at: F.max_unpool1d(ones(1, 1, 3), at[None, None], 1, 2)),
    "lu_unpack": _at(lambda x, at: torch.lu_unpack(x, at.int() + 1)),
    "cross_entropy": _at(F.cross_entropy),
    "cross_entropy of one": _at(lambda x, at: F.cross_entropy(x[0], at[2], ignore_index=14)),
    "cross_entropy of images": _at(lambda x, at: F.cross_entropy(x.T[None], at[None])),
    "multi_margin_loss": _at(F.multi_margin_loss),
    "multilabel_margin_loss": _at(lambda x, at: F.multilabel_margin_loss(x, at.expand(5, 3).T)),
    "masked_scatter": _at(lambda x, at: x.masked_scatter(torch.arange(5) < at[2], ones(12))),
    "repeat_interleave": _at(lambda x, at: x.repeat_interleave(at, 0)),
    "repeats of a size": _at(lambda x, at: x.repeat_interleave(at, 0, output_size=4)),
    "_assert_async": _at(lambda x, at: torch._assert_async(at[2])),
    "binary_cross_entropy": _of_floats(lambda x, p: F.binary_cross_entropy(p, ones(3))),
    "its targets": _of_floats(lambda x, p: F.binary_cross_entropy(ones(3) / 2, p)),
    "bernoulli": _of_floats(lambda x, p: torch.bernoulli(p)),
    "bernoulli in place": _of_floats(lambda x, p: ones(3).bernoulli_(p)),
    "multinomial": _at(lambda x, p: torch.multinomial(p, 1), [*_FLOATS, math.inf]),
    "poisson": _of_floats(lambda x, rates: torch.poisson(rates)),
}
