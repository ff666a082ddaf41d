"""Results that a run's workers share through files."""

import numpy as np
import pytest

from lanekit.host import memo
from lanekit.host.memo import Memo, share_in


@pytest.fixture
def counted(shared_memo):
    calls = []

    def blocks():
        calls.append(1)
        yield from (np.full(100, float(n)) for n in range(3))

    return blocks, calls


def sums(blocks, key=(1,), definition="a"):
    return [block.sum() for block in Memo("w", definition).recall_each(key, blocks)]


def test_a_result_is_computed_once_for_each_key_and_definition(counted):
    blocks, calls = counted
    zeros = np.zeros(4, np.float32)
    keys = [[zeros], [zeros + 1], [zeros.reshape(2, 2)], [zeros.view(np.int32)], [-zeros]]
    for _ in range(2):
        assert all(sums(blocks, key) == [0, 100, 200] for key in keys)
        sums(blocks, keys[0], definition="b")
        assert len(calls) == len(keys) + 1


def test_a_result_that_was_not_read_to_its_end_is_not_kept(counted, tmp_path):
    blocks, _ = counted
    next(Memo("w", "a").recall_each([1], blocks))
    assert list(tmp_path.glob("memo/*/*")) == []
    assert sums(blocks) == [0, 100, 200]


@pytest.mark.parametrize("fault", ["no room", "no folder", "no run"])
def test_without_a_place_to_keep_it_a_result_is_computed_again(counted, monkeypatch, fault):
    blocks, calls = counted
    if fault == "no room":
        monkeypatch.setattr(memo, "_MOST_BYTES", 1500)
    elif fault == "no folder":
        share_in("/dev/null/memo")
    else:
        share_in(None)
    assert sums(blocks) == sums(blocks) == [0, 100, 200] and len(calls) == 2
