"""What a whole model would allocate and compute."""

from pathlib import Path

import pytest

from lanekit.workloads.kernelbench.footprint import footprint_of
from lanekit.workloads.kernelbench.script import Script
from support.problems import write_problem

pytestmark = pytest.mark.full


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("layer", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_recurrent_layer_is_sized_without_taking_its_steps(layer, gates, batch_first):
    init = f"self.rnn = nn.{layer}(features, 5, batch_first={batch_first}, bidirectional=True)"
    sizes = "features = 8\nshape = (10**6, 10**5, features)"
    footprint = footprint_of(Script(Path(write_problem("p.py", init, "self.rnn(x)", sizes))), {})
    output, state, *_ = (tensor.shape for tensor in footprint.tensors if tensor.role == "output")
    assert (output, state) == ((10**6, 10**5, 10), (2, 10**6 if batch_first else 10**5, 5))
    assert footprint.flops == 10**11 * 2 * 2 * gates * 5 * (8 + 5)


def test_a_constructor_may_read_values():
    init = "self.gemm = nn.Linear(features, int(torch.linspace(0, 6, 4)[1].item()))"
    sizes = "features = 8\nshape = (10**12, features)"
    footprint = footprint_of(Script(Path(write_problem("p.py", init, "self.gemm(x)", sizes))), {})
    assert not footprint.failure and footprint.tensors[-1].shape == (10**12, 2)
