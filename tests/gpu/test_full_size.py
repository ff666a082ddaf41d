"""On a real GPU: large operands are judged there, in slices and in bounded memory."""

import pytest

import versus
from lanekit.model.resident import FALLBACK_BYTES
from support.problems import write_problem, write_solution
from support.real_gpu import ON_A_GPU, only_if_shared, torch

pytestmark = ON_A_GPU
ROWS, WIDTH = 32768, 4096  # 1 GB in float32, with the result


def needs_free(gigabytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gigabytes << 30:
        pytest.skip(f"needs {gigabytes} GB of free GPU memory")


def softmax(x):
    return x.softmax(-1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_check_takes_at_most_four_times_its_operands(dtype):
    """Beside a copy with other strides is room that takes memory here, though not on a host."""
    needs_free(6)
    before = torch.cuda.memory_allocated()
    x = torch.randn(ROWS, WIDTH, device="cuda", dtype=getattr(torch, dtype))
    torch.cuda.reset_peak_memory_stats()
    FALLBACK_BYTES.clear()
    checked = versus.check(lambda x: softmax(x), softmax, (x,))
    assert checked.slices and not checked.notes and not FALLBACK_BYTES
    assert torch.cuda.max_memory_allocated() - before < 4 * 2 * x.nbytes


def test_one_wrong_row_among_many_is_named():
    needs_free(6)

    def kernel(x):
        y = softmax(x)
        y[20011] *= 1.001
        return y

    with pytest.raises(versus.WrongResult, match=r"the worst at \[20011, "):
        versus.check(kernel, softmax, (torch.randn(ROWS, WIDTH, device="cuda"),))


def test_under_one_percent_of_the_operands_comes_back():
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    class Downloads(TorchDispatchMode):
        total = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if any(torch.is_tensor(x) and x.is_cuda for x in tree_leaves(args)):
                if torch.is_tensor(result) and result.is_cpu:
                    self.total += result.nbytes
                self.total += 8 * isinstance(result, int | float)
            return result

    needs_free(2)
    x = torch.randn(ROWS // 4, WIDTH, device="cuda")
    with Downloads() as downloads:
        assert versus.check(lambda x: softmax(x), softmax, (x,)).slices
    assert 0 < downloads.total < 0.01 * 2 * x.nbytes


def test_problems_of_a_gigabyte_are_judged_whole_and_in_slices():
    only_if_shared()
    needs_free(14)
    sizes = f"features = {WIDTH}\nshape = ({ROWS}, features)"
    for name, forward in {"rows": "x.softmax(1)", "whole": "x / x.square().sum().sqrt()"}.items():
        write_problem(f"level1/{name}.py", "pass", forward, sizes)
        write_solution(f"mine/{name}.py", "pass", forward)
    results = versus.run(["mine"], "level1", rounds=1, budget=0.05, out="r")
    cells = [line.cells[0] for line in results.report().lines]
    assert [(x.status, "slices" in x.first_row) for x in cells] == [("ok", True), ("ok", False)]
