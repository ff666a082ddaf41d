"""`versus.compare` on a real GPU: its device time, its peak memory, and CUDA graphs."""

import pytest

import versus
from support.real_gpu import ON_A_GPU, torch

pytestmark = ON_A_GPU
COUNT = 1 << 20
SIZE = 4 * COUNT


def double(x):
    return x + x


def compared(*contenders, **keywords):
    x = torch.rand(COUNT, device="cuda")
    result = versus.compare(contenders, (x,), reference=double, time_limit=0.3, **keywords)
    assert {entry.status for entry in result.values()} == {"ok"}, str(result)
    return result


def test_short_kernels_are_ranked_by_device_time_and_a_cold_cache_slows_them():
    def thrice(x):
        return (x + x).mul_(1).mul_(1)

    warm, cold = compared(double, thrice), compared(double, thrice, cache="cold")
    assert warm.metric == cold.metric == "kernel_ns" and "GPU's own time" in str(warm), str(warm)
    assert warm["thrice"].verdict == "slower"
    latency_ns = compared(double, metric="latency")["double"].median_ns
    assert warm["double"].median_ns < min(latency_ns, cold["double"].median_ns)


def test_compare_waits_for_the_gpu():
    contenders = {"once": lambda x: x @ x, "twice": lambda x: (x @ x, x @ x)[1]}
    x = torch.randn(4096, 4096, device="cuda")
    result = versus.compare(contenders, (x,), metric="latency")
    # No GPU reaches 1e15 flops a second in float32.
    assert result["once"].median_ns > 2 * 4096**3 / 1e6 and result["twice"].verdict == "slower"


def test_work_that_the_timer_would_miss_puts_all_on_latency():
    side = torch.cuda.Stream()

    def on_a_stream(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(300_000)
        return x + x

    def waits(x):
        return (x.cpu() * 2).cuda()

    on_the_host = versus.Contender(double, prepare=lambda x: x.cpu())
    for contender in (on_a_stream, waits, on_the_host):
        result = compared(double, contender)
        assert result.metric == "latency_ns" and all(x.ratio for x in result.values()), str(result)


@pytest.mark.parametrize("forks", [False, True])
def test_a_joined_stream_keeps_its_device_time_only_if_it_was_forked(forks):
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()

    def joins(x):
        if forks:
            side.wait_stream(main)
        with torch.cuda.stream(side):
            torch.cuda._sleep(300_000)
        main.wait_stream(side)
        return x + x

    result = compared(double, joins)
    assert result.metric == ("kernel_ns" if forks else "latency_ns"), str(result)
    assert result["joins"].median_ns > 50_000


def test_known_allocations_are_exact_and_the_callers_peak_stays():
    space, weights = torch.empty(3 * COUNT, device="cuda"), torch.ones(5 * COUNT, device="cuda")

    def temporary(x):
        scratch = torch.ones(4 * COUNT, device="cuda")
        return torch.addcmul(x, x, scratch[:COUNT])

    def in_workspace(x):
        return space[:COUNT].copy_(x) + x

    def reads_weights(x):
        return torch.addcmul(x, x, weights[:COUNT])

    torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    tracked = torch.cuda.max_memory_allocated(0)
    result = compared(double, temporary, in_workspace, reads_weights)
    assert [entry.peak_bytes for entry in result.values()] == [SIZE, 5 * SIZE, 4 * SIZE, SIZE]
    assert torch.cuda.max_memory_allocated(0) >= tracked and not torch._C._cuda_isHistoryEnabled()


def test_cublas_charges_its_workspace_to_nobody():
    x = torch.rand(512, 512, device="cuda")
    result = versus.compare([torch.mm, torch.matmul], (x, x.clone()), time_limit=0.3)
    assert [entry.peak_bytes for entry in result.values()] == [x.nbytes] * 2, str(result)


def test_a_first_backward_pass_is_not_charged_for_cublas_on_autograds_thread():
    x = torch.rand(512, 512, device="cuda")
    twins = {"first": lambda x: x @ x, "second": lambda x: x @ x}
    first, second = versus.compare(twins, (x,), backward=True, time_limit=0.3).values()
    assert first.peak_bytes == second.peak_bytes <= 6 * x.nbytes


@pytest.mark.parametrize("backward", [False, True])
def test_two_contenders_may_use_cuda_graphs(backward):
    # This back end has Inductor's pool of graphs, and compiles no kernel.
    functions = (lambda x: x.sin() * x, lambda x: x * x.sin())
    graphs = [torch.compile(function, backend="cudagraphs") for function in functions]
    x = torch.rand(4096, device="cuda")
    result = versus.compare(graphs, (x,), reference=functions[0], backward=backward, time_limit=0.3)
    assert [(x.status, x.peak_bytes) for x in result.values()] == [("ok", None)] * 2, str(result)
