"""Problems like those of KernelBench's level 3: recurrent, random, or built from values."""

import re

import pytest

from support.problems import write_problem, write_solution
from support.programs import versus

pytestmark = pytest.mark.full
SIZES = "batch_size, steps, features = 4, 6, 8\nshape = (steps, batch_size, features)"


def verdicts(problem, **solutions):
    """Each is a constructor's body and a forward pass's."""
    write_problem("p.py", *problem, sizes=SIZES)
    names = [write_solution(f"{name}.py", *parts) for name, parts in solutions.items()]
    out = versus("check", *names, "-w", "p.py").out
    return {name: word for word, name in re.findall(r"^(\w+) +(\w+)\.py", out, re.M)}, out


@pytest.mark.parametrize("layer", ["LSTM", "GRU"])
def test_a_recurrent_layers_weights_are_probed(layer):
    init = f"self.rnn = nn.{layer}(features, features, 2, dropout=0.5, bidirectional=True)"
    init += "\nnn.init.zeros_(self.rnn.bias_hh_l1)"
    without = "torch.func.functional_call(self.rnn, {'bias_hh_l1': 0 * self.rnn.bias_hh_l1}, x)[0]"
    problem = init, "self.rnn(x)[0]"
    found, _ = verdicts(problem, same=problem, skips=(init, without))
    assert found == {"same": "right", "skips": "WRONG"}


def test_a_solution_gets_the_random_numbers_that_its_problem_draws():
    init, state = "self.rnn = nn.GRU(features, features)", "torch.randn(1, *x.shape[1:])"
    problem = init, f"self.rnn(x, {state})[0]"
    halved = init, f"self.rnn(x, {state} / 2)[0]"
    others = init, f"{state}\nself.rnn(x, {state})[0]"
    found, out = verdicts(problem, same=problem, halved=halved, others=others)
    assert found == {"same": "right", "halved": "WRONG", "others": "ERROR"}
    assert "get_inputs" in out


def test_numbers_that_do_not_reach_the_result_excuse_nothing():
    problem = "", "x.sin() + 0 * torch.randn(x.shape)"
    found, _ = verdicts(problem, sine=("", "x.sin()"), cosine=("", "x.cos()"))
    assert found == {"sine": "right", "cosine": "WRONG"}
