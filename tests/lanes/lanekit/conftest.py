import pytest

from lanekit.host.memo import share_in


@pytest.fixture
def shared_memo(tmp_path):
    """The folder in which the workers of a run share what they compute."""
    share_in(str(tmp_path / "memo"))
    yield tmp_path / "memo"
    share_in(None)
