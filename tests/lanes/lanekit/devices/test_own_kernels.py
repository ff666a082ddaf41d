"""Telling a solution that launches a kernel from one that only calls torch."""

import ctypes
import importlib.util
import sys
import sysconfig
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lanekit.devices.torch.own_kernels import uses_own_kernel
from support.programs import lacking, need, need_module, run

SIDE = 64  # enough that a checksum sums, and leaves a tail
C_SOURCE = """
#define EACH for (int i = 0; i < side * side; i++)
void relu(float *x, float *y, int side) { EACH y[i] = x[i] > 0 ? x[i] : 0; }
void copy(float *x, float *y, int side) { EACH y[i] = x[i]; }
void transpose(float *x, float *y, int side) { EACH y[i] = x[i % side * side + i / side]; }
void swap(float *x, float *y, int side) { float first = x[3]; y[3] = x[5]; y[5] = first; }
void clear(float *x, float *y, int side) { EACH y[i] = 0; }
float total(float *x, int side) { float sum = 0; EACH sum += x[i]; return sum; }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "k.c").write_text(C_SOURCE)
    built = run(need("gcc"), "-shared", "-fPIC", folder / "k.c", "-o", folder / "k.so")
    assert built.status == 0, built.err
    library = ctypes.CDLL(str(folder / "k.so"))
    library.total.restype = ctypes.c_float
    return library


@pytest.fixture
def own(library):
    """What a solution has made before its first call."""

    def launch(name, x, y):
        getattr(library, name)(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), SIDE)
        return y

    return SimpleNamespace(
        launch=launch,
        relu=lambda x: launch("relu", x, torch.empty_like(x)),
        total=lambda x: library.total(ctypes.c_void_p(x.data_ptr()), SIDE),
        buffer=torch.zeros(SIDE, SIDE),
        weight=torch.randn(SIDE, SIDE),
        table=launch("relu", torch.randn(SIDE, SIDE), torch.empty(SIDE, SIDE)),
    )


def decide(solution, shape=(SIDE, SIDE), grad_mode=torch.no_grad, runs=2):
    x = torch.empty(shape)
    weights = list(solution.parameters()) if isinstance(solution, nn.Module) else []

    def fill():
        return (x.normal_(), weights), lambda: solution(x)

    with grad_mode():
        solution(fill()[0][0])  # the checks have called it by then
        return uses_own_kernel([fill] * runs)


def by_halves(x, y):
    y[:9], y[9:] = x[:9].relu(), x[9:].relu()
    return y


def falls_back(x, own):
    try:
        return own.launch("missing", x, torch.empty_like(x))
    except AttributeError:
        return x.relu()


def normalises_twice(x, own):
    mean, variance = torch.zeros(SIDE), torch.ones(SIDE)
    return F.batch_norm(F.batch_norm(x, mean, variance, training=True), mean, variance)


ONLY_TORCH = {
    "plain": lambda x, own: (x @ own.weight).softmax(1).t().contiguous(),
    "identity": lambda x, own: x,
    "tree": lambda x, own: {"top": x.topk(3), "rest": [x.sum(), None]},
    "in place": lambda x, own: x.relu_(),
    "foreach": lambda x, own: (torch._foreach_mul_([x], 2.0), x),
    "out": lambda x, own: torch.add(x, 1, out=torch.empty(0)),
    "empty by slices": lambda x, own: by_halves(x, torch.empty_like(x)),
    "buffer": lambda x, own: torch.add(x, 1, out=own.buffer),
    "buffer by slices": lambda x, own: by_halves(x, own.buffer),
    "constants": lambda x, own: x * torch.tensor([0.5] * SIDE) + torch.tensor(2.0),
    "item": lambda x, own: x * x.max().item() + torch.tensor(x.sum().item()),
    "varying shape": lambda x, own: x[x > 0],
    "random": lambda x, own: F.dropout(x) + torch.randn_like(x),
    "sparse": lambda x, own: x.relu().to_sparse() @ x,
    "alias": lambda x, own: torch.from_numpy(x.numpy()).relu() + x,
    "statistics": normalises_twice,
    "launched earlier": lambda x, own: x + own.table,
    "thrown away": lambda x, own: (own.relu(x), x.relu())[1],
    "overwritten": lambda x, own: own.relu(x).copy_(x.relu()),
    "only its shape": lambda x, own: torch.zeros_like(own.relu(x)) + x,
    "except": falls_back,
    "if cuda": lambda x, own: own.relu(x) if x.is_cuda else x.relu(),
}
KERNELS = {
    "empty": lambda x, own: own.relu(x),
    "zeros": lambda x, own: own.launch("relu", x, torch.zeros_like(x)),
    "clone": lambda x, own: own.launch("relu", y := x.clone(), y),
    "buffer": lambda x, own: own.launch("relu", x, own.buffer),
    "input": lambda x, own: own.launch("relu", x, x),
    "own memory": lambda x, own: own.launch("relu", x, torch.from_numpy(np.empty(x.shape, "f4"))),
    "copy": lambda x, own: own.launch("copy", x, torch.empty_like(x)),
    "transpose": lambda x, own: own.launch("transpose", x, x.clone()),
    "swap": lambda x, own: own.launch("swap", x, x.clone()),
    "constant result": lambda x, own: own.launch("clear", x, torch.empty_like(x)),
    "on a weight": lambda x, own: x @ own.relu(own.weight),
    "wrapped scalar": lambda x, own: torch.tensor(own.total(x)),
    "bare scalar": lambda x, own: x / own.total(x),
    "item": lambda x, own: x / own.relu(x).sum().item(),
    "between operators": lambda x, own: own.relu(x + 1).t().mul_(2).sum(0),
    "partly overwritten": lambda x, own: ((y := own.relu(x))[0].zero_(), y)[1],
    "through sparse": lambda x, own: own.relu(x).to_sparse() @ x,
    "one of two": lambda x, own: (x + 1, {"second": own.relu(x)}),
}
GRAD_MODES = pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])


@GRAD_MODES
@pytest.mark.parametrize("name", ONLY_TORCH)
def test_torchs_operators_are_no_kernel(name, grad_mode, own):
    assert decide(lambda x: ONLY_TORCH[name](x, own), grad_mode=grad_mode) is False


@GRAD_MODES
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_that_reaches_the_result_counts(name, grad_mode, own):
    assert decide(lambda x: KERNELS[name](x, own), grad_mode=grad_mode) is True


class Model(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)


MODULES = {
    "subclass": type("ModelNew", (Model,), {}),
    "layers": lambda: nn.Sequential(
        nn.Conv1d(8, 8, 3),
        nn.BatchNorm1d(8),
        nn.GroupNorm(2, 8),
        nn.LayerNorm(14),
        nn.Linear(14, 4),
    ),
    "instance norm": lambda: nn.InstanceNorm1d(8, track_running_stats=True),
    "lstm": lambda: nn.LSTM(16, 8, 2),
    "gru": lambda: nn.GRU(16, 8),
    "encoder": lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
    "script": lambda: torch.jit.script(nn.Sequential(nn.Linear(16, 4), nn.GELU())),
}


@GRAD_MODES
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("name", MODULES)
def test_torchs_modules_are_no_kernel(name, training, grad_mode):
    assert decide(MODULES[name]().train(training), (2, 8, 16), grad_mode) is False


@pytest.mark.parametrize("key", ["CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd"])
def test_a_registered_operator_is_judged_by_its_body(key, own):
    operators = torch.library.Library("own_kernels_test", "FRAGMENT")
    for name, body in {f"kernel_{key}": own.relu, f"wrapper_{key}": torch.relu}.items():
        operators.define(f"{name}(Tensor x) -> Tensor")
        operators.impl(name, body, key)
        assert decide(getattr(torch.ops.own_kernels_test, name)) is (body is own.relu)


def test_it_cannot_tell_if_the_solution_raises_or_runs_once():
    assert uses_own_kernel([lambda: ((), lambda: 1 / 0)] * 2) is None
    assert torch._C._len_torch_dispatch_stack() == 0
    assert decide(torch.relu, runs=1) is None


def test_it_keeps_no_tensor_alive():
    freed = []

    def solution(x):
        storage = weakref.ref((x + 1).untyped_storage())
        freed.append(storage() is None)
        return x.relu()

    assert decide(solution) is False
    assert freed == [True] * 3


SCRIPT = """
import sys, torch
from lanekit.devices.torch.own_kernels import uses_own_kernel
x = torch.empty(64)
def decide(solution):
    return uses_own_kernel([lambda: (x.normal_(), lambda: solution(x))] * 2)
"""
TRITON = """
import triton, triton.language as tl
@triton.jit
def relu(x, y):
    tl.store(y + tl.arange(0, 64), tl.maximum(tl.load(x + tl.arange(0, 64)), 0.0))
def launch(x):
    relu[(1,)](x, y := torch.empty_like(x))
    return y
print(decide(launch), decide(lambda x: (launch(x), x.relu())[1]))
"""


def printed_by(lines):
    Path("script.py").write_text(SCRIPT + lines)
    ran = run(sys.executable, "script.py", env={"TRITON_INTERPRET": "1"})
    assert ran.status == 0, ran.err
    return ran.out.split()


def test_it_does_not_import_dynamo():
    assert printed_by("print(decide(torch.relu), 'torch._dynamo' in sys.modules)") == ["False"] * 2


@pytest.mark.full
def test_an_interpreted_triton_kernel_counts_unless_it_is_thrown_away():
    need_module("triton")
    assert printed_by(TRITON) == ["True", "False"]


@pytest.mark.full
def test_compiled_code_is_judged_as_it_was_written(own):
    def backend(graph, inputs):  # as with Inductor's kernels, no operator makes the result
        return lambda *args: [torch.from_numpy(y.numpy().copy()) for y in graph(*args)]

    assert decide(torch.compile(lambda x: x.relu() + 1, backend=backend)) is False
    kernel = torch.compiler.disable(own.relu)
    assert decide(torch.compile(lambda x: kernel(x) + 1, backend=backend)) is True


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_it_sees_into_flex_attention_but_not_into_cond():
    from torch.nn.attention import flex_attention as flex

    assert decide(lambda x: flex.flex_attention(x, x, x), (1, 2, 16, 16)) is False
    assert decide(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))) is None


@pytest.mark.full  # calling one imports Dynamo
def test_a_custom_op_is_judged_by_its_body(own):
    for name, body in {"kernel": own.relu, "wrapper": torch.relu}.items():
        define = torch.library.custom_op(
            f"own_kernels_test::{name}", mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        assert decide(define(body)) is (body is own.relu)


CPP_SOURCE = """
#include <ATen/ops/empty_like.h>
#include <ATen/ops/relu.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

at::Tensor wrapper(const at::Tensor& x) { return at::relu(x); }
at::Tensor kernel(const at::Tensor& x) {
  auto y = at::empty_like(x);
  for (int i = 0; i < x.numel(); i++) y.data_ptr<float>()[i] = std::max(x.data_ptr<float>()[i], 0.f);
  return y;
}
PYBIND11_MODULE(extension, m) { m.def("wrapper", wrapper).def("kernel", kernel); }
TORCH_LIBRARY(own_kernels_cpp, m) {
  m.def("wrapper(Tensor x) -> Tensor").impl("wrapper", c10::kCPU, wrapper);
  m.def("kernel(Tensor x) -> Tensor").impl("kernel", c10::kCPU, kernel);
  m.def("any_wrapper", wrapper).def("any_kernel", kernel);
}
"""


@pytest.mark.full
def test_a_cpp_function_is_judged_by_its_body():
    root, headers = Path(torch.__file__).parent, Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        lacking("Python's headers")
    Path("extension.cpp").write_text(CPP_SOURCE)
    built = run(  # not by load_inline, which needs ninja and includes all of torch
        *(need("g++"), "-std=c++20", "-shared", "-fPIC", "extension.cpp", "-o", "extension.so"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{root}/include", f"-I{headers}", f"-L{root}/lib"),
        *("-lc10", "-ltorch_cpu", "-ltorch_python"),
    )
    assert built.status == 0, built.err
    spec = importlib.util.spec_from_file_location("extension", Path("extension.so").resolve())
    bound, registered = importlib.util.module_from_spec(spec), torch.ops.own_kernels_cpp
    spec.loader.exec_module(bound)
    for kernel in (bound.kernel, registered.kernel, registered.any_kernel):
        assert decide(kernel) is True
    for wrapper in (bound.wrapper, registered.wrapper, registered.any_wrapper):
        assert decide(wrapper) is False
