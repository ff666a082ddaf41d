"""A write outside a buffer fails, and the guards change nothing else."""

import ctypes
import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import versus
from lanekit import Lane
from lanekit.devices.guards import guards_of
from lanekit.devices.numpy.device import HostMemory
from lanekit.devices.torch.guards import guarded_copy
from lanekit.model.errors import WrongResult
from support.in_process import verify_lane
from support.programs import lacking, lane, write_lane

CPU = ["--device", "cpu", "--threads", str(torch.get_num_threads())]


def address(x):
    return x.data_ptr() if isinstance(x, torch.Tensor) else x.ctypes.data


def one_longer(x):
    """What a kernel with no mask takes `x` for."""
    dtype = np.dtype(f"f{x.itemsize}")
    memory = (ctypes.c_char * (x.nbytes + x.itemsize)).from_address(address(x))
    return np.frombuffer(memory, dtype)


def verify_copy(function, device, dtype="f32"):
    own = Lane("x", device)
    own.kernel("copy", dtypes=[dtype], out=True)(function)
    return verify_lane(own, f"copy_{dtype}_33", argv=CPU)


@pytest.mark.parametrize(
    ("name", "offset", "fault"),
    [
        ("out", 132, "'out', up to 4 bytes past its end"),
        ("out", -8, "'out', up to 8 bytes before its start"),
        ("x", 132 + 4000, "'x', up to 4004 bytes past its end"),
    ],
)
def test_a_write_beside_a_torch_tensor_fails(name, offset, fault):
    def copy(x, out):
        out.copy_(x)
        ctypes.memset({"x": x, "out": out}[name].data_ptr() + offset, 0, 4)

    with pytest.raises(WrongResult, match=f"wrote outside {fault}"):
        verify_copy(copy, "torch")


@pytest.mark.parametrize("device", ["numpy", "torch"])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_copying_one_guard_to_another_fails(device, dtype):
    with pytest.raises(WrongResult, match=r"wrote outside 'out', up to [24] bytes past"):
        verify_copy(lambda x, out: np.copyto(one_longer(out), one_longer(x)), device, dtype)


@pytest.mark.parametrize("device", ["numpy", "torch"])
def test_a_write_past_a_workspace_from_the_set_up_fails(device):
    own = Lane("x", device)

    @own.setup("reduce")
    def reduce(job):
        workspace = job.constant(np.zeros(8))

        def kernel(x):
            one_longer(workspace)[...] = 0
            return x.sum()

        return kernel

    with pytest.raises(WrongResult, match=r"outside a buffer from job\.constant, up to 4 bytes"):
        verify_lane(own, "reduce_f32_9", argv=CPU)


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_even_scaling_by_one_in_place_changes_a_guard(dtype):
    x = HostMemory().upload(np.ones(5, f"float{dtype[1:]}"), dtype)
    assert HostMemory().stray_write(x) is None
    with np.errstate(invalid="ignore"):
        one_longer(x)[...] *= 1
    assert HostMemory().stray_write(x) == f"up to {x.itemsize} bytes past its end"


@pytest.mark.parametrize("shape", [(), (7,), (3, 1, 5)])
@pytest.mark.parametrize(("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.bool, "bool")])
def test_a_guarded_tensor_looks_like_an_allocation(shape, dtype, name):
    plain = torch.ones(shape, dtype=dtype)
    tensor = guarded_copy(plain, name, plain.device)
    assert torch.equal(tensor, plain) and tensor.stride() == plain.stride()
    assert (tensor.storage_offset(), tensor._base, tensor.data_ptr() % 64) == (0, None, 0)
    assert tensor.untyped_storage().nbytes() == plain.nbytes
    assert guards_of(tensor).stray_write() is None


def test_guards_are_freed_with_their_tensor():
    tensor = guarded_copy(torch.ones(3), "f32", torch.device("cpu")).requires_grad_()
    tensor.sum().backward()
    guards = weakref.ref(guards_of(tensor))
    assert tensor.grad.tolist() == [1, 1, 1]
    del tensor
    gc.collect()
    assert guards() is None


def doubled_with_no_mask(x):
    one_longer(x)[...] *= 2


def doubled(x):
    x *= 2


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_check_and_compare_guard_their_arguments(make):
    args = (make(np.linspace(1, 2, 33, dtype="f4")),)
    with pytest.raises(WrongResult, match=r"wrote outside 'args\[0\]', up to 4 bytes past"):
        versus.check(doubled_with_no_mask, doubled, args, inplace=[0], seed=0)
    contenders = {"right": doubled, "wrong": doubled_with_no_mask}
    result = versus.compare(contenders, args, inplace=[0], seed=0, time_limit=0.01)
    assert (result["right"].status, result["wrong"].status) == ("ok", "failed")


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_check_sees_a_write_between_the_rows_of_a_slice(make):
    def doubled_with_rows_too_long(x):
        doubled(x)
        one_longer(x[0])[-1] *= 2

    args = (make(np.linspace(1, 2, 32, dtype="f4").reshape(4, 8))[:, :5],)
    assert versus.check(doubled, doubled, args, inplace=[0], seed=0).probes
    with pytest.raises(WrongResult, match="in the gaps between its strides"):
        versus.check(doubled_with_rows_too_long, doubled, args, inplace=[0], seed=0)


ONE_TOO_MANY = """
    @lane.kernel("copy", out=True)
    def copy(x, out):
        from tinygrad.uop.ops import KernelInfo, UOp
        def kernel(to, source):
            i = UOp.range(99, 0)
            return to[i].store(source[i]).end(i).sink(arg=KernelInfo("copy", opts_to_apply=()))
        return out.custom_kernel(x, fxn=kernel)[0]
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("CL", marks=pytest.mark.full)])
def test_a_tinygrad_kernel_that_stores_one_too_many_fails(device):
    if device == "CL" and not list(Path("/etc/OpenCL/vendors").glob("*pocl*")):
        lacking("PoCL")
    script = write_lane(ONE_TOO_MANY, head='lane = Lane("x", "tinygrad")')
    wrong, right = (
        lane(script, "--device", device, "copy_f32_98", "copy_f32_99").by_workload().values()
    )
    assert "wrote outside 'out', up to 4 bytes past its end" in wrong["note"]
    assert (right["status"], right["launches"]) == ("ok", 1)


def test_an_empty_workspace_can_grow():
    workspace = guarded_copy(torch.zeros(0), "f32", torch.device("cpu"))
    assert torch.add(torch.ones(3), 1, out=workspace).tolist() == [2, 2, 2]
