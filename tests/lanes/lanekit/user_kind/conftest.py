import pytest

from lanekit.kinds.registry import DEFINED


@pytest.fixture(autouse=True)
def _forget_kinds():
    yield
    DEFINED.clear()
