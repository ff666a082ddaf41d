"""NaN that came from outside a buffer is reported as a read out of bounds."""

import itertools

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import versus
from support.programs import lane, write_lane

X, Y = np.random.default_rng(0).standard_normal((2, 12), np.float32)


def add(*args):
    return args[0] + args[1]


def past(x):
    if isinstance(x, torch.Tensor):
        return x.as_strided(x.shape, x.stride(), x.storage_offset() + 1)
    return as_strided(x, (len(x) + 1,))[1:]


def before(x):
    return as_strided(x, (2,), (-x.itemsize,))[1]


def failure(kernel, *args, reference=add, **options):
    with pytest.raises(versus.WrongResult) as wrong:
        versus.check(kernel, reference, args, **options)
    return str(wrong.value)


@pytest.mark.parametrize(
    ("kernel", "where"),
    [
        (lambda x, y: x + past(y), "past the end of 'args[1]'"),
        (lambda x, y: x + y + 0 * before(x), "before the start of 'args[0]'"),
        (lambda x, y: past(x) + past(y), "past the end of 'args[0]' and past the end of 'args[1]'"),
    ],
)
def test_the_argument_and_the_side_are_named(kernel, where):
    assert failure(kernel, X, Y).startswith(f"the kernel read out of bounds, {where}; ")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_it_is_found_through_casts_in_any_dtype(dtype):
    x, y = torch.from_numpy(X).to(dtype), torch.from_numpy(Y).to(dtype)
    message = failure(lambda x, y: x + past(y).half().to(dtype), x, y)
    assert "out of bounds, past the end of 'args[1]';" in message


def test_a_kernel_that_ignores_strides_reads_their_gaps():
    def dense(x, y):
        return x + y.as_strided(y.shape, (1,))

    message = failure(dense, torch.from_numpy(X), torch.randn(24)[::2])
    assert "out of bounds, in the gaps between the strides of 'args[1]';" in message


def test_a_backward_pass_is_served_too():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, upstream):
            return 2 * past(*ctx.saved_tensors) * upstream

    message = failure(
        Square.apply, torch.from_numpy(X), reference=lambda *args: args[0] ** 2, backward=True
    )
    assert "out of bounds, past the end of 'args[0]';" in message


@pytest.mark.parametrize("period", [1, 2, 3, 1000])
def test_nan_of_the_kernels_own_making_is_no_read(period):
    calls = itertools.count()
    message = failure(lambda x, y: x + y + (0 if next(calls) % period else np.nan), X, Y)
    assert "nan" in message and "out of bounds" not in message


def test_the_users_own_array_is_not_left_poisoned():
    answer = np.where(np.arange(12) == 3, np.float32("nan"), X)
    failure(lambda x, y: answer, X, Y)
    assert np.isnan(answer).sum() == 1


def test_rivals_get_the_shared_guards_back():
    def overreads(x, y):
        return x + y + 0 * past(y)

    result = versus.compare({"add": add, "a": overreads, "b": overreads}, (X, Y), time_limit=0.01)
    assert result["add"].status == "ok"
    assert all("past the end of 'args[1]'" in result[name].note for name in "ab")


@pytest.mark.parametrize("device", ["numpy", pytest.param("torch", marks=pytest.mark.full)])
def test_a_lane_is_told_too(device):
    body = """
    @lane.setup("reduce")
    def reduce(job):
        import numpy as np
        return lambda x: x.sum() + float(np.lib.stride_tricks.as_strided(np.asarray(x), (10,))[9])
    """
    script = write_lane(body, head=f'lane = Lane("x", "{device}")')
    assert "out of bounds, past the end of 'x';" in lane(script, "reduce_f32_9").rows[1]["note"]
