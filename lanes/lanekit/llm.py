"""The operations of a transformer layer. They use only `kind`, as a user's own would."""

from typing import Any

from lanekit import Input, Output, deferred, kind

np = deferred("numpy")
Array = Any  # NumPy's own type is lost in arithmetic
EPSILON, ROPE_BASE = 1e-5, 5e5


@kind(size="TxIxO", inputs={"x": "T,I", "w": "O,I"}, outputs={"out": "T,O"}, flops="2*T*I*O")
def linear(x: Array, w: Array) -> Array:
    """x times a transposed weight"""
    return x @ w.T


@kind(size="TxD", inputs={"gate": "T,D", "up": "T,D"}, outputs={"out": "T,D"}, flops="5*T*D")
def swiglu(gate: Array, up: Array) -> Array:
    """silu(gate) * up"""
    return gate / (1 + np.exp(-gate)) * up


def angles(T: int, D: int) -> Array:
    half = np.outer(np.arange(T), ROPE_BASE ** (-np.arange(0, D, 2) / D))
    return np.concatenate([half, half], -1)


def any_angles(rng: Any, T: int, D: int) -> list[dict[str, Array]]:
    """The slowest frequencies hardly turn, which would hide a fault in them."""
    turns = np.tile(rng.uniform(-np.pi, np.pi, (T, D // 2)), 2)
    return [{"cos": np.cos(turns), "sin": np.sin(turns)}]


@kind(
    size="HxGxTxD",
    inputs={
        "q": "H,T,D",
        "k": "G,T,D",
        "cos": Input("T,D", values=lambda T, D: np.cos(angles(T, D))),
        "sin": Input("T,D", values=lambda T, D: np.sin(angles(T, D))),
    },
    outputs={"q_out": "H,T,D", "k_out": "G,T,D"},
    flops="3*(H+G)*T*D",
    probes=any_angles,
)
def rope(q: Array, k: Array, cos: Array, sin: Array, D: int) -> list[Array]:
    """rotary embedding of q and k, in halves"""
    assert D % 2 == 0, "D must be even"
    turned = [np.concatenate([-x[..., D // 2 :], x[..., : D // 2]], -1) for x in (q, k)]
    return [q * cos + turned[0] * sin, k * cos + turned[1] * sin]


def inverse_rms(x: Array) -> Array:
    return (np.mean(x * x, -1, keepdims=True) + EPSILON) ** -0.5


@kind(
    size="TxD",
    inputs={"x": "T,D", "residual": "T,D", "gamma": "D"},
    outputs={"normed": "T,D", "total": "T,D"},
    flops="6*T*D",
)
def add_rmsnorm(x: Array, residual: Array, gamma: Array) -> tuple[Array, Array]:
    """x + residual, and its RMSNorm"""
    total = x + residual
    return total * inverse_rms(total) * gamma, total


@kind(
    size="TxD",
    inputs={"x": "T,D", "gamma": "D", "dy": "T,D"},
    outputs={"dx": "T,D", "dgamma": "D"},
    flops="11*T*D",
)
def rmsnorm_backward(x: Array, gamma: Array, dy: Array) -> tuple[Array, Array]:
    """RMSNorm's gradients"""
    scale = inverse_rms(x)
    unit, weighted = x * scale, dy * gamma
    dx = scale * (weighted - unit * np.mean(weighted * unit, -1, keepdims=True))
    return dx, np.sum(dy * unit, 0)


def attend(q: Array, k: Array, v: Array, mask: Array | float) -> Array:
    """A head at a time, so that the scores stay small."""
    heads, groups = q.shape[1], k.shape[1]
    assert heads % groups == 0, "H must be a multiple of G"
    outputs = []
    for head in range(heads):
        group = head * groups // heads
        scores = q[:, head] @ k[:, group].swapaxes(1, 2) * q.shape[-1] ** -0.5 + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        outputs.append(weights / weights.sum(-1, keepdims=True) @ v[:, group])
    return np.stack(outputs, 1)


@kind(
    size="BxHxGxTxD",
    inputs={"q": "B,H,T,D", "k": "B,G,T,D", "v": "B,G,T,D"},
    outputs={"out": "B,H,T,D"},
    flops="2*B*H*T*(T+1)*D",
)
def causal_gqa(q: Array, k: Array, v: Array, T: int) -> Array:
    """causal grouped-query attention"""
    return attend(q, k, v, np.triu(np.full((T, T), -np.inf, q.dtype), 1))


@kind(
    size="BxHxGxSxD",
    inputs={"q": "B,H,1,D", "k": "B,G,S,D", "v": "B,G,S,D"},
    outputs={"out": "B,H,1,D"},
    flops="4*B*H*S*D",
)
def decode_attention(q: Array, k: Array, v: Array) -> Array:
    """one token's attention over a KV cache"""
    return attend(q, k, v, 0.0)


@kind(
    size="TxV",
    inputs={
        "logits": Input("T,V", scale=8),
        "labels": Input("T", "i64", values=lambda rng, T, V: rng.integers(0, V, T)),
    },
    outputs={"out": Output("T", "f32")},
    flops="4*T*V",
)
def cross_entropy(logits: Array, labels: Array) -> Array:
    """each token's loss, from integer labels"""
    shifted = logits - logits.max(1, keepdims=True)
    chosen = np.take_along_axis(shifted, labels[:, None], 1)[:, 0]
    return np.log(np.exp(shifted).sum(1)) - chosen
