import pytest

import versus
from support.evaluating import QUICK


@pytest.fixture(scope="package")
def evaluator():
    """Starting one takes seconds, so the modules here share it, and one xdist_group."""
    with versus.Evaluator(**QUICK, jobs=3, memory="600MB", timeout=60) as shared:
        yield shared
