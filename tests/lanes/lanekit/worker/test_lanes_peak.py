"""Peak memory of lanes and problems, on the CPU and on a made-up GPU."""

import json

import pytest

from support.gpus import torch_cuda
from support.problems import write_problem, write_solution
from support.programs import BRIEF, lane, versus, write_lane

SIZE = 4 << 16  # of a tensor of 64k
TORCH = 'import torch as xp\nlane = Lane("x", "torch")'
KERNELS = """
    TABLE, BY_SIZE = xp.ones(9 << 16, dtype=xp.float32), {}

    @lane.setup("scan")
    def scan(job):
        space = xp.empty(3 << 16, dtype=xp.float32)
        constant = job.constant(np.zeros(1 << 16))
        return lambda x: xp.cumsum(x, 0) if len(space) and len(constant) and len(TABLE) else None

    @lane.kernel("copy", out=True)
    def copy(x, out):
        if len(x) not in BY_SIZE:
            BY_SIZE[len(x)] = xp.empty_like(x)
        BY_SIZE[len(x)][:] = x
        out[:] = BY_SIZE[len(x)]
"""
KNOWN = {"scan_f32_64k": 5 * SIZE, "copy_f32_128k": 4 * SIZE, "copy_f32_64k": 2 * SIZE}


def peaks(ran):
    assert ran.status == 0, ran.err
    return {name: row["peak_bytes"] for name, row in ran.by_workload().items()}


@pytest.mark.parametrize("head", ['xp = np\nlane = Lane("x")', TORCH])
def test_a_set_ups_workspace_counts_and_an_earlier_workloads_does_not(head):
    ran = lane(write_lane(KERNELS, head=head), *KNOWN)
    assert peaks(ran) == pytest.approx(KNOWN, rel=0.05)


def test_pages_that_no_counter_explains_give_no_figure():
    body = """
        import mmap

        @lane.kernel("reduce")
        def reduce(x):
            if sys.modules["tracemalloc"].is_tracing():  # which keeps the other calls quick
                with mmap.mmap(-1, 32 << 20) as scratch:
                    np.frombuffer(scratch, np.uint8)[::4096] = 1
            return x.sum()
    """
    assert peaks(lane(write_lane(body), "reduce_f32_9")) == {"reduce_f32_9": None}


@pytest.mark.full
def test_a_gpus_allocator_gives_the_same_and_no_figure_if_native_code_keeps_memory():
    hidden = """
    @lane.kernel("reduce")
    def reduce(x):
        if not hasattr(sys.modules["os"], "kept"):
            sys.modules["os"].kept = xp.empty(8 << 16)
        return x.sum()
    """
    script = write_lane(KERNELS + hidden, head=TORCH)
    ran = lane(script, *KNOWN, "reduce_f32_9", env=torch_cuda())
    assert peaks(ran) == {**KNOWN, "reduce_f32_9": None}
    ran = lane(script, "scan_f32_9", "--mode", "graph", env=torch_cuda())
    assert peaks(ran) == {"scan_f32_9": None}


@pytest.mark.full
def test_no_kernel_is_charged_for_the_blas_workspace_of_a_thread_or_stream():
    body = """
        square = lambda x: x[:4].reshape(2, 2)

        @lane.kernel("scan")
        def forward(x):
            square(x) @ square(x)
            return x.cumsum(0)

        @lane.kernel("copy")
        def backward(x):
            with xp.inference_mode(False), xp.enable_grad():
                leaf = square(x).clone().requires_grad_()
                (leaf @ leaf).sum().backward()
            return x.clone()

        side = xp.cuda.Stream()

        @lane.kernel("reduce")
        def on_a_side_stream(x):
            with xp.cuda.stream(side if len(x) > 9 else xp.cuda.Stream()):
                square(x) @ square(x)
            return x.sum()
    """
    known = {"scan_f32_64k": SIZE, "copy_f32_64k": SIZE + 32, "reduce_f32_64k": None}
    known["reduce_f32_9"] = None
    ran = lane(write_lane(body, head=TORCH), *known, env=torch_cuda())
    assert peaks(ran) == known


@pytest.mark.full
def test_a_solutions_workspace_counts_and_its_weights_do_not_in_any_round():
    layer = "self.gemm = nn.Linear(features, features, bias=False)"
    sizes = "batch_size, features = 256, 256\nshape = (batch_size, features)"
    write_problem("p.py", layer, "self.gemm(x).relu()", sizes)
    write_solution("fused.py", layer, "self.gemm(x).relu_()")
    space = f"{layer}\nself._space = torch.empty(4, 256, 256)"
    write_solution("roomy.py", space, "torch.mm(x, self.gemm.weight.T, out=self._space[0]).relu()")
    packed = (
        "self.packed = nn.Linear(features, features, bias=False).weight.detach().T.contiguous()"
    )
    write_solution("packed.py", packed, "(x @ self.packed).relu_()")
    older = "import torch, torch.nn as nn\nSPACE = torch.zeros(4, 256, 256)"
    write_solution("both.py", packed, "torch.mm(x, self.packed, out=SPACE[0]).relu()", top=older)
    known = {"torch": 2, "fused.py": 1, "roomy.py": 5, "packed.py": 1, "both.py": 5}
    ran = versus("run", *known, "-w", "p.py", *BRIEF, "--rounds", "2", "--format", "json")
    results = [x for x in json.loads(ran.out)["results"] if x["metric"] == "latency_ns"]
    found = {x["name"]: {row["peak_bytes"] for row in x["rows"]} for x in results}
    assert found == {name: {count * SIZE} for name, count in known.items()}, ran.err
