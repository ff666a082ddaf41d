"""Made-up problems and solutions, in KernelBench's form."""

import textwrap
from pathlib import Path

_HEAD = "import torch\nimport torch.nn as nn\n"
LAYER = "self.gemm = nn.Linear(features, features)\nself.norm = nn.LayerNorm(features)"
FORWARD = "self.norm(self.gemm(x).relu())"
SIZES = "batch_size, features = 8, 24\nshape = (batch_size, features)"


def _module(name, init, forward):
    init = textwrap.indent(textwrap.dedent(init), " " * 8)
    *steps, result = textwrap.dedent(forward).strip().splitlines()
    body = textwrap.indent("\n".join([*steps, f"return {result}"]), " " * 8)
    return f"class {name}(nn.Module):\n    def __init__(self, features):\n        super().__init__()\n{init}\n\n    def forward(self, x, *rest):\n{body}\n"


def _write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return str(name)


def write_problem(name, init=LAYER, forward=FORWARD, sizes=SIZES, inputs="torch.rand(shape)"):
    functions = f"def get_inputs():\n    return [{inputs}]\n\ndef get_init_inputs():\n    return [features]\n"
    return _write(name, f"{_HEAD}{_module('Model', init, forward)}\n{sizes}\n{functions}")


def write_solution(name, init=LAYER, forward=FORWARD, top=_HEAD, called="ModelNew"):
    return _write(name, f"{top}\n{_module(called, init, forward)}")
