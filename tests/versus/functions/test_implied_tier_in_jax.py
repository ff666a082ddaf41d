"""By default a GPU's matmuls round to TF32 in JAX. The unit that does so here is made up."""

import sys

import pytest

from support.programs import need_module, run

pytestmark = pytest.mark.full

SCRIPT = """
import jax, jax.numpy as jnp, numpy as np, pytest, versus

dot, highest = jax.lax.dot_general_p, jax.lax.Precision.HIGHEST
exact = dot.impl

def in_tf32(x):
    bits = np.asarray(x).view(np.int32)
    return jnp.asarray(((bits + 0x1000) & ~0x1FFF).view(np.float32))

def on_a_gpu(a, b, **params):
    if a.dtype == b.dtype == np.float32 and params["precision"] != (highest, highest):
        a, b = in_tf32(a), in_tf32(b)
    return exact(a, b, **params)

dot.def_impl(on_a_gpu)
jax.default_backend = lambda: "gpu"
jax.config.update("jax_disable_jit", True)  # or XLA would compile its own product
args = [jnp.asarray(x, "float32") for x in np.random.default_rng(0).normal(size=(2, 16, 16))]

def product(a, b):
    return a @ b

for backward in (False, True):
    checked = versus.check(lambda a, b: a @ b, jax.jit(product), args, backward=backward, seed=0)
    assert checked.math == "tf32"
assert jax.default_matmul_precision.value is None
with pytest.raises(versus.WrongResult, match="held to math f32"):
    versus.check(product, lambda a, b: jnp.dot(a, b, precision="highest"), args, seed=0)
with jax.default_matmul_precision("highest"):
    assert versus.check(lambda a, b: a @ b, product, args, seed=0).math == "f32"
"""


def test_a_matmul_is_held_to_the_precision_that_the_reference_has():
    need_module("jax")
    ran = run(sys.executable, "-c", SCRIPT, env={"PYTHONPATH": ":".join(sys.path)})
    assert ran.status == 0, ran.err
