"""The table of kernels with indices is sound. benchmarks/oracle.py judges the oracle by it."""

import numpy as np
import pytest

from support.index_mutants import mutants
from support.indexed import INDEXED

pytestmark = [pytest.mark.full, pytest.mark.parametrize("name", INDEXED)]


def test_right_kernels_are_right_on_hard_inputs(name):
    indexed = INDEXED[name]
    for tensors in [indexed.example(), *indexed.hard_arguments()]:
        expected = indexed.results(indexed.reference, tensors)
        assert expected and all(np.isfinite(y).all() for y in expected)
        for kernel in indexed.right_kernels().values():
            assert indexed.agrees(kernel, tensors, expected)


def test_each_written_fault_is_shown_to_be_wrong(name):
    found = mutants(INDEXED[name], 0)
    assert set(INDEXED[name].bugs) <= set(found) and len(found) >= 8
