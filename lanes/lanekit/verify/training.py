"""The checks around timing for a workload with state: a training step."""

from __future__ import annotations

import base64
import math
from collections.abc import MutableSequence, Sequence

from lanekit.authoring.kernel import Training
from lanekit.kinds import ppo
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.verify.binding import Binding

# Adam's moments of a dead unit shrink by 0.9 a step, and would be subnormal, and slow, after 600.
MOST_STEPS = 100
FURTHER_STEPS = 20
# (loss, sum of squares, update). Adam turns a gradient near zero into a whole step either way,
# so an update is judged by its mean error, against its mean size.
_LIMITS = {True: (5e-5, 1e-4, 0.05), False: (2e-2, 1e-3, 0.25)}  # by whether the math is f32


class TrainingVerifier:
    """Like Verifier. `make_room` restarts training whenever it would run too long."""

    def __init__(self, binding: Binding, tier: str, seed: int) -> None:
        if not isinstance(binding.kernel, Training):
            raise TypeError("the set-up of a training step must return a Training")
        self._binding, self._training, self._seed = binding, binding.kernel, seed
        self._limits = _LIMITS[tier == "f32"]
        self._standard = ppo.standard_episode(*binding.workload.dims)
        self._steps = 0
        self.fields: dict[str, object] = {"math": tier, "seed": seed}

    def before_timing(self) -> None:
        binding = self._binding
        if [p.shape for p in self._parameters()] != list(ppo.PARAMETERS.values()):
            raise WrongResult(f"the parameters must be, in order, {ppo.PARAMETERS}")
        binding.device.reset_peak_memory()
        self._restart(self._standard)
        _, self.fields["first_call_ns"] = binding.start(self._standard.batches[0])
        self.fields["peak_memory_bytes"] = binding.device.peak_memory_bytes()
        self._check(self._probe(0), "")
        self.fields |= self._check(self._standard, "")

    def make_room(self, steps: int) -> None:
        if self._steps + steps > MOST_STEPS:
            self._check_normal()
            self._restart(self._standard)
        self._steps += steps

    def after_timing(self, median_ns: float) -> None:
        self._check_normal()
        self._binding.check_inputs(self._standard.batches[0])
        self._check(self._probe(1), "after timing, ")
        self._check(self._standard, "after timing, ")

    def snapshots(self) -> dict[int, str]:
        """The parameters by step count, for comparing contenders. Follows `after_timing`."""
        taken = {}
        for steps in (0, FURTHER_STEPS):
            for _ in range(steps):
                self._binding.call("further steps")
            self._check_normal()
            flat = np.concatenate([p.reshape(-1) for p in self._parameters()])
            taken[ppo.STEPS + steps] = base64.b64encode(flat.astype(np.float32).tobytes()).decode()
        return taken

    def _probe(self, draw: int) -> ppo.Episode:
        return ppo.probe_episode(
            self._binding.workload.dims[0], np.random.default_rng([self._seed, draw])
        )

    def _parameters(self) -> list[Array]:
        return [self._binding.device.download(p) for p in self._training.parameters]

    def _restart(self, episode: ppo.Episode) -> None:
        self._binding.phases.enter("upload", "restarting training")
        parameters = self._training.parameters
        for index, values in enumerate(episode.parameters):
            filled = self._binding.device.refill(parameters[index], values)
            if filled is parameters[index]:
                continue
            if not isinstance(parameters, MutableSequence):
                raise TypeError(
                    "this device's refill makes new buffers, so `parameters` must be "
                    "the list that the step reads them from"
                )
            parameters[index] = filled
        self._training.reset()
        self._binding.synchronize()
        self._steps = 0

    def _check(self, episode: ppo.Episode, when: str) -> dict[str, object]:
        binding, losses, times_ns = self._binding, [], []
        self._restart(episode)
        for batch in episode.batches:
            binding.fill(batch)
            losses.append(float(binding.read(binding.call("a training step"))))
            times_ns.append(binding.last_call_ns)
            binding.check_inputs(batch)
        self._steps = ppo.STEPS
        got = [p.astype(np.float64) for p in self._parameters()]
        binding.phases.enter("verify")
        expected_losses, expected = ppo.train(episode)
        errors = update_errors(episode.parameters, got, expected)
        worst = sorted(errors, key=errors.__getitem__, reverse=True)[:5]
        named = ", ".join(f"{name} {errors[name]:.1%}" for name in worst)
        if faults := self._faults(losses, expected_losses, got, expected, errors[worst[0]]):
            raise WrongResult(
                f"{when}on {episode.name}: {'; '.join(faults)}. The worst updates are off by: "
                f"{named}. "
                f"Repeat with --seed {self._seed}."
            )
        squares = sum(((a - b) ** 2).sum() for a, b in zip(got, expected))
        return {
            "losses": losses,
            "steps_ns": times_ns,
            "worst_updates": {name: errors[name] for name in worst},
            "rel_l2_error": math.sqrt(squares / _sum_of_squares(expected)),
        }

    def _faults(
        self,
        losses: list[float],
        expected_losses: list[float],
        got: list[Array],
        expected: list[Array],
        update: float,
    ) -> list[str]:
        of_loss, of_squares, of_update = self._limits
        faults = [
            f"step {step}'s loss is {loss:.7g}, expected {wanted:.7g}"
            for step, (loss, wanted) in enumerate(zip(losses, expected_losses), 1)
            if not abs(loss - wanted) <= of_loss * max(1, abs(wanted) / 2)
        ]
        ours, theirs = _sum_of_squares(got), _sum_of_squares(expected)
        if not abs(ours - theirs) <= of_squares * theirs:
            faults.append(f"the parameters' sum of squares is {ours:.7g}, expected {theirs:.7g}")
        if update > of_update:
            faults.append(f"an update is off by more than {of_update:.0%}")
        return faults

    def _check_normal(self) -> None:
        for name, values in zip(ppo.PARAMETERS, self._parameters()):
            if not np.all(np.isfinite(values) & ((values == 0) | (np.abs(values) >= 2.0**-126))):
                raise WrongResult(f"during timing, {name} stopped being finite and normal")


def update_errors(
    start: Sequence[Array], got: Sequence[Array], expected: Sequence[Array]
) -> dict[str, float]:
    errors = {}
    for name, before, ours, theirs in zip(ppo.PARAMETERS, start, got, expected):
        size = max(float(np.abs(theirs - before).mean()), ppo.RATE / 10)
        errors[name] = float(
            np.nan_to_num(np.abs(ours - theirs).mean() / size, nan=1e9, posinf=1e9)
        )
    return errors


def _sum_of_squares(parameters: Sequence[Array]) -> float:
    return float(sum((p * p).sum() for p in parameters))
