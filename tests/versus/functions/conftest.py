import pytest
import torch

from lanekit.host.clock import Clock
from support.checking import spare_repeats
from support.comparing import Time


@pytest.fixture
def time(monkeypatch):
    made_up = Time()
    monkeypatch.setattr("versus.functions.compare._CLOCK", Clock(made_up.now_ns, made_up.sleep))
    return made_up


@pytest.fixture
def seeded(monkeypatch):
    torch.manual_seed(0)
    spare_repeats(monkeypatch)
