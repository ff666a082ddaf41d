"""A kernel keeps its flush-to-zero mode, and the oracle and the caller never get it."""

import sys

import numpy as np
import pytest
import torch

import versus
from lanekit import Lane
from lanekit.model.errors import WrongResult
from support.in_process import verify_lane
from support.programs import lane, run, write_lane

TINY = np.array([2.0**-130], np.float32)


@pytest.fixture(autouse=True)
def _flushing_ends():
    yield
    torch.set_flush_denormal(False)


def is_flushing():
    return not (TINY * np.float32(1)).view(np.uint32)[0]


def copy_lane(function, switched_on):
    made = Lane("test")
    torch.set_flush_denormal(switched_on == "at import")

    def kernel(x):
        if switched_on == "in the call":
            torch.set_flush_denormal(True)
        assert is_flushing()
        return function(x)

    @made.setup("copy")
    def copy(job):
        if switched_on == "in set-up":
            torch.set_flush_denormal(True)
        return kernel

    return made


@pytest.mark.parametrize("switched_on", ["at import", "in set-up", "in the call"])
def test_a_copy_that_flushes_fails_and_a_true_one_passes(switched_on):
    with pytest.raises(WrongResult, match="elements are wrong"):
        verify_lane(copy_lane(lambda x: x * np.float32(1), switched_on), "copy_f32_4k")
    assert verify_lane(copy_lane(np.copy, switched_on), "copy_f32_4k", calls=3)["nan_count"] == 0
    assert is_flushing() == (switched_on == "at import")


def test_check_runs_the_kernel_in_the_callers_mode_and_the_reference_in_the_standard_one():
    modes = {"kernel": set(), "reference": set()}

    def doubling(name):
        return lambda x: modes[name].add(is_flushing()) or 2 * x

    torch.set_flush_denormal(True)
    versus.check(doubling("kernel"), doubling("reference"), (np.arange(9, dtype="f4"),))
    assert modes == {"kernel": {True}, "reference": {False}}
    assert is_flushing()


THREADS = """
import numpy as np, torch
torch.set_num_threads(2)
torch.set_flush_denormal(True)

def flushing_copy(x):
    tiny = torch.from_numpy(np.full(1 << 18, 1000, "i4")).view(torch.float32)
    assert not (tiny * 2).view(torch.int32).any()
    return x.clone()
"""


@pytest.mark.full
def test_the_threads_of_a_kernel_have_its_mode():
    body = THREADS + 'lane.kernel("copy")(flushing_copy)'
    script = write_lane(body, head='lane = Lane("mine", "torch")')
    assert lane(script, "copy_f32_256k", "--threads", 2).statuses == {"copy_f32_256k": "ok"}
    x = "torch.from_numpy(np.random.rand(300, 300).astype('f4'))"
    ran = run(
        sys.executable,
        "-c",
        f"{THREADS}import versus; versus.check(flushing_copy, torch.clone, ({x},))",
    )
    assert ran.status == 0
