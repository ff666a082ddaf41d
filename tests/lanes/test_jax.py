"""jaxlane, and lanes of one's own on the JAX device."""

from pathlib import Path

import numpy as np
import pytest

from support.programs import lane, need_module, write_lane
from support.sizes import odd_workloads

pytestmark = pytest.mark.full
CPU = ["--device", "cpu"]


@pytest.fixture(autouse=True)
def _jax():
    need_module("jax")


def test_every_kind_is_verified_and_xlas_flags_are_recorded():
    names = [*odd_workloads("f32"), *odd_workloads("bf16")[::3], "copy_f32_99"]
    flags = "--xla_cpu_enable_fast_min_max=false"
    ran = lane("jaxlane", *CPU, *names, "--dump-kernels", "dump", env={"XLA_FLAGS": flags})
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err
    config = ran.meta["config"]
    assert (config["XLA_FLAGS"], config["XLA_PYTHON_CLIENT_PREALLOCATE"]) == (flags, "false")
    assert "HloModule" in Path("dump", names[0], "optimized.hlo").read_text()


def test_a_lane_of_ones_own_is_jitted_awaited_and_held_to_its_threads():
    body = """
        @kind(size="TxD", inputs={"x": "T,D"})
        def peak(x): return jnp.argmax(x.astype(jnp.float32), 1)
        lane.kernel("peak")(lambda x: jnp.argmin(-x, 1))

        @kind(size="N", inputs={"x": "N"})
        def names_none(x): return x * (x.flags is not None)  # only NumPy's arrays have flags
        lane.kernel("names_none")(lambda x: x + 0)
        lane.kernel("reduce")(lambda x: x[1:].sum())
        lane.kernel("copy", out=True)(lambda x, out: x)

        @lane.kernel("matmul")
        def matmul(a, b):
            assert isinstance(a, jax.core.Tracer) and jax.config.jax_default_matmul_precision == "highest"
            names = [open(f"/proc/self/task/{n}/comm").read() for n in os.listdir("/proc/self/task")]
            assert sum("XLAEigen" in name for name in names) == 1
            return a @ b

        ready = jax.block_until_ready
        jax.block_until_ready = lambda result: open("awaited", "w").close() or ready(result)
    """
    head = 'import jax, jax.numpy as jnp\nlane = Lane("mine", "jax")'
    names = ["peak_f32_9x50", "names_none_f32_9", "reduce_f32_99", "copy_f32_9", "matmul_f32_9"]
    ran = lane(write_lane(body, head=head), *CPU, *names, "--threads", "1")
    assert list(ran.statuses.values()) == ["ok", "ok", "failed", "unsupported", "ok"], ran.err
    assert Path("awaited").exists()


@pytest.mark.parametrize("env", [{}, {"JAX_CPU_ENABLE_ASYNC_DISPATCH": "0"}])
def test_large_results_are_not_paged_in_anew_on_every_call(env):
    # Not a copy, which XLA makes in the caller's thread however it is set.
    body = """
        lane.kernel("gelu")(lambda x: jax.nn.gelu(x, approximate=False))

        def counting(result, ready=jax.block_until_ready):
            ready(result)
            with open("faults", "a") as log:
                print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt, file=log)
        jax.block_until_ready = counting
    """
    mine = write_lane(body, head='import jax, resource\nlane = Lane("mine", "jax")')
    ran = lane(mine, *CPU, "gelu_f32_17m", "--samples", "21", env=env)
    assert ran.statuses == {"gelu_f32_17m": "ok"}, ran.err
    # The heap grows now and then, whenever a thread is late in letting go of a result.
    faults_a_call = np.median(np.diff(np.loadtxt("faults")))
    assert faults_a_call < 1000  # a result has 17,408 pages


def test_a_device_that_is_not_there_is_named():
    ran = lane("jaxlane", "scan_f32_9", "--device", "cpu:7")
    assert ran.status == 3 and "has no device 'cpu:7'" in ran.err
