"""The training step in float64, and the episodes that it is checked on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape

STEPS = 3  # the number of steps that are checked
_WIDTHS = {"actor": (8, 128, 128, 128, 128, 2), "critic": (8, 128, 128, 128, 128, 1)}
_CLIP, _ENTROPY, _MOST_NORM = 0.2, 0.001, 0.5
RATE, _BETAS, _EPSILON = 1e-3, (0.9, 0.999), 1e-8


def _shapes() -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for network, widths in _WIDTHS.items():
        for layer, (before, after) in enumerate(itertools.pairwise(widths)):
            shapes[f"{network}.{layer}.weight"] = (after, before)
            shapes[f"{network}.{layer}.bias"] = (after,)
        if network == "actor":
            shapes["actor.log_std"] = (2,)
    return shapes


PARAMETERS = _shapes()  # in the order in which a lane lists them
_ACTOR = slice(0, 11)
_CRITIC = slice(11, 21)


@dataclass(frozen=True)
class Episode:
    """Where training starts, and the batch of each checked step."""

    name: str
    parameters: list[Array]
    batches: list[tuple[Array, ...]]


def _batch(size: int, rng: np.random.Generator) -> tuple[Array, ...]:
    return tuple(
        rng.standard_normal(shape, dtype=np.float32)
        for shape in ((size, 8), (size, 2), size, size, size)
    )


def standard_episode(size: int) -> Episode:
    rng, parameters = np.random.default_rng(1), []
    for name, shape in PARAMETERS.items():
        if name.endswith("weight"):
            weight = rng.standard_normal(shape, dtype=np.float32) * np.float32(0.05)
            parameters.append(weight * np.float32(0.01) if name == "actor.4.weight" else weight)
        else:
            parameters.append(np.full(shape, -0.7 if name.endswith("log_std") else 0, np.float32))
    return Episode("the timed inputs", parameters, [_batch(size, np.random.default_rng(0))] * STEPS)


def probe_episode(size: int, rng: np.random.Generator) -> Episode:
    """Adam ignores a gradient's scale, so clipping shows only if the scale varies by step."""
    parameters = [
        rng.standard_normal(shape, dtype=np.float32) * np.float32(0.1)
        for shape in PARAMETERS.values()
    ]
    batches: list[tuple[Array, ...]] = []
    for gain in (1, 100, 10):
        states, actions, old, advantages, returns = _batch(size, rng)
        # Old log-probabilities near the new ones put ratios on both sides of both clips.
        old = (
            old * np.float32(0.3)
            - (actions * actions).sum(1) / 2
            - np.float32(math.log(2 * math.pi))
        )
        batches.append((states, actions, old, advantages * gain, (returns + 1) * gain))
    return Episode("fresh parameters and batches of differing scale", parameters, batches)


def _forward(layers: Sequence[Array], x: Array) -> list[Array]:
    """The input of each layer, and last the output."""
    values = [x]
    for weight, bias in zip(layers[::2], layers[1::2]):
        x = x @ weight.T + bias
        if len(values) < len(layers) // 2:  # the last layer is linear
            x = np.maximum(x, 0)
        values.append(x)
    return values


def _backward(layers: Sequence[Array], values: list[Array], slope: Array) -> list[Array]:
    gradients: list[Array] = []
    for weight, before in zip(layers[-2::-2], values[-2::-1]):
        gradients = [slope.T @ before, slope.sum(0), *gradients]
        slope = slope @ weight * (before > 0)
    return gradients


def loss_and_gradients(
    parameters: Sequence[Array], batch: Sequence[Array]
) -> tuple[float, list[Array]]:
    states, actions, old, advantages, returns = (x.astype(np.float64) for x in batch)
    *actor, log_std = parameters[_ACTOR]
    sigma = np.clip(log_std, -5, 2)
    acting, judging = _forward(actor, states), _forward(parameters[_CRITIC], states)
    z = (actions - acting[-1]) / np.exp(sigma)
    ratio = np.exp(-0.5 * (z * z + 2 * sigma + math.log(2 * math.pi)).sum(1) - old)
    plain, clipped = ratio * advantages, np.clip(ratio, 1 - _CLIP, 1 + _CLIP) * advantages
    miss = judging[-1][:, 0] - returns
    entropy = (sigma + 0.5 * math.log(2 * math.pi * math.e)).sum()
    loss = -np.minimum(plain, clipped).mean() + (miss * miss).mean() - _ENTROPY * entropy

    by_logp = (-plain * (plain <= clipped) / len(states))[:, None]
    by_sigma = ((by_logp * (z * z - 1)).sum(0) - _ENTROPY) * (sigma == log_std)
    return float(loss), [
        *_backward(actor, acting, by_logp * z / np.exp(sigma)),
        by_sigma,
        *_backward(parameters[_CRITIC], judging, 2 * miss[:, None] / len(states)),
    ]


def train(episode: Episode) -> tuple[list[float], list[Array]]:
    """Each step's loss, and the parameters after the last."""
    parameters = [p.astype(np.float64) for p in episode.parameters]
    moments = [np.zeros((2, *p.shape)) for p in parameters]
    losses = []
    for step, batch in enumerate(episode.batches, 1):
        loss, gradients = loss_and_gradients(parameters, batch)
        losses.append(loss)
        for network in (_ACTOR, _CRITIC):
            norm = math.sqrt(sum((g * g).sum() for g in gradients[network]))
            scale = min(1, _MOST_NORM / (norm + 1e-6))
            for parameter, gradient, moment in zip(
                parameters[network], gradients[network], moments[network]
            ):
                for power, beta in enumerate(_BETAS):
                    term = (gradient * scale) ** (power + 1)
                    moment[power] = beta * moment[power] + (1 - beta) * term
                mean, square = (
                    moment[power] / (1 - beta**step) for power, beta in enumerate(_BETAS)
                )
                parameter -= RATE * mean / (np.sqrt(square) + _EPSILON)
    return losses, parameters
