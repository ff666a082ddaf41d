"""Gradients that autograd gives in another form than a dense tensor's."""

import pytest
import torch
import torch.nn.functional as F

from support.checking import passes, refusal, spare_repeats

INDEX = torch.tensor([1, 4, 4, 0])


def negated_by_a_bit(x):
    return torch.complex(torch.zeros_like(x), x).conj().imag


@pytest.mark.parametrize(
    ("odd", "plain"),
    [
        (torch.sgn, torch.sign),
        (negated_by_a_bit, torch.neg),
        (lambda x: torch.complex(x, 2 * x).conj(), lambda x: torch.complex(x, -2 * x)),
        (lambda x: x.sum(1), lambda x: x @ x.new_ones(5)),
        (lambda x: F.embedding(INDEX, x, sparse=True), lambda x: x[INDEX]),
        (lambda x: x.to_sparse(), torch.clone),
    ],
    ids=["zero", "negative", "conjugate", "expanded", "sparse", "sparse result"],
)
def test_they_are_judged_by_their_values(monkeypatch, odd, plain):
    spare_repeats(monkeypatch)
    args = (torch.randn(6, 5, generator=torch.Generator().manual_seed(0)),)
    assert passes(odd, plain, args, backward=True)
    assert passes(plain, odd, args, backward=True)


def test_a_wrong_one_is_refused_in_any_form():
    def sparse_twice(x):
        return F.embedding(INDEX, 2 * x - x.detach(), sparse=True)

    args = (torch.randn(6, 5),)
    through = lambda x: x.sign() + (x - x.detach())  # noqa: E731
    assert "gradient of args[0]" in refusal(torch.sgn, through, args, backward=True)
    assert "gradient of args[0]" in refusal(through, torch.sgn, args, backward=True)
    assert "gradient of args[0]" in refusal(sparse_twice, lambda x: x[INDEX], args, backward=True)


def test_an_argument_may_be_zeros_without_memory(monkeypatch):
    spare_repeats(monkeypatch)
    x = torch.randn(6, 5, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert passes(torch.add, torch.add, (x.detach(), zeros))
