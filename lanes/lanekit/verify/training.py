"""The checks around timing for a workload with state: a training step."""

import base64
import itertools
import math
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, replace
from typing import cast

from lanekit.authoring.kernel import Training
from lanekit.host.memo import Memo
from lanekit.kinds.ppo import reference
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.turn import TurnRequest
from lanekit.verify.binding import Binding
from lanekit.verify.checks import Checks
from lanekit.workloads.base import Workload

# Adam's moments of a dead unit shrink by 0.9 a step, and would be subnormal, and slow, after 600.
MOST_STEPS = 100
FURTHER_STEPS = 20


@dataclass(frozen=True)
class _Limits:
    loss: float
    squares: float
    # Adam turns a gradient near zero into a full step in either direction, so this limits an
    # update's mean error relative to its mean size.
    update: float


_F32_LIMITS = _Limits(loss=5e-5, squares=1e-4, update=0.05)
_NARROW_LIMITS = _Limits(loss=2e-2, squares=1e-3, update=0.25)


class TrainingChecks(Checks):
    def __init__(self, workload: Workload, binding: Binding, seed: int) -> None:
        super().__init__(workload, seed)
        if not isinstance(workload.call.kernel, Training):
            raise TypeError("the set-up of a training step must return a Training")
        self._training, self._binding, self._seed = workload.call.kernel, binding, seed
        self._limits = _F32_LIMITS if workload.tier == "f32" else _NARROW_LIMITS
        self._how_to_repeat = workload.advice.to_repeat.format(seed=seed)
        self._standard = reference.standard_episode(*binding.spec.dims)
        self._standard_result = self._trained(self._standard)
        self._steps = 0

    def before_timing(self) -> None:
        binding = self._binding
        if [p.shape for p in self._parameters()] != list(reference.PARAMETERS.values()):
            raise WrongResult(f"the parameters must be, in order, {reference.PARAMETERS}")
        self._restart(self._standard)
        binding.start(self._standard.batches[0])
        self.fields |= binding.first_call
        self._check(self._probe(0), "")
        self.fields |= self._check(self._standard, "")

    def parts(self, turn: TurnRequest) -> Iterator[TurnRequest]:
        """Training restarts whenever it would run too long."""
        most = (MOST_STEPS - turn.lead_in) // (turn.depth + turn.prime)
        for done in range(0, turn.count, most):
            part = replace(turn, count=min(most, turn.count - done))
            if self._steps + part.calls > MOST_STEPS:
                self._check_normal()
                self._restart(self._standard)
            self._steps += part.calls
            yield part

    def fill(self, is_timed: bool) -> None:
        self._binding.fill(self._standard.batches[0 if is_timed else 1])

    def after_timing(self, median_ns: float) -> None:
        self._check_normal()
        self._binding.check_inputs(self._standard.batches[0])
        self._check(self._probe(1), "after timing, ")
        self._check(self._standard, "after timing, ")

    def repeat(self, calls: int) -> list[int]:
        times_ns: list[int] = []
        while len(times_ns) < calls:
            fields = self._check(self._standard, "on repeating it, ")
            times_ns += cast(list[int], fields["steps_ns"])
        return times_ns

    def snapshots(self) -> dict[int, str]:
        """The parameters. This follows `after_timing`, which leaves them at a known step."""
        taken = {}
        for steps in (0, FURTHER_STEPS):
            for _ in range(steps):
                self._binding.call("further steps")
            self._check_normal()
            flat = np.concatenate([p.reshape(-1) for p in self._parameters()])
            encoded = base64.b64encode(flat.astype(np.float32).tobytes())
            taken[reference.STEPS + steps] = encoded.decode()
        return taken

    def _probe(self, draw: int) -> reference.Episode:
        return reference.probe_episode(
            self._binding.spec.dims[0], np.random.default_rng([self._seed, draw])
        )

    def _trained(self, episode: reference.Episode) -> tuple[list[float], list[Array]]:
        key = itertools.chain(episode.parameters, *episode.batches)
        spec = self._binding.spec
        return Memo(spec.name, spec.digest).recall(key, lambda: reference.train(episode))

    def _parameters(self) -> list[Array]:
        return list(map(self._binding.device.download, self._training.parameters))

    def _restart(self, episode: reference.Episode) -> None:
        """Write the episode's initial parameters, and reset the optimizers."""
        self._binding.enter("upload", "restarting training")
        buffers = self._training.parameters
        for index, values in enumerate(episode.parameters):
            filled = self._binding.device.refill(buffers[index], values)
            if filled is buffers[index]:
                continue
            if not isinstance(buffers, MutableSequence):
                raise TypeError(
                    "this device's refill makes new buffers, so `parameters` must be "
                    "the list that the step reads them from"
                )
            buffers[index] = filled
        self._training.reset()
        self._binding.synchronize()
        self._steps = 0

    def _check(self, episode: reference.Episode, when: str) -> dict[str, object]:
        binding, losses, times_ns = self._binding, [], []
        self._restart(episode)
        for batch in episode.batches:
            binding.fill(batch)
            (loss,) = binding.read(binding.call("a training step"))
            losses.append(float(loss))
            times_ns.append(binding.last_call_ns)
            binding.check_inputs(batch)
        self._steps = reference.STEPS
        got = [p.astype(np.float64) for p in self._parameters()]
        binding.enter("verify")
        self.calls_checked += len(losses)
        is_standard = episode is self._standard
        expected_losses, expected = self._standard_result if is_standard else self._trained(episode)
        errors = update_errors(episode.parameters, got, expected)
        worst = sorted(errors, key=errors.__getitem__, reverse=True)[:5]
        named = ", ".join(f"{name} {errors[name]:.1%}" for name in worst)
        faults = self._faults(zip(losses, expected_losses), got, expected)
        if errors[worst[0]] > self._limits.update:
            faults.append(f"an update is off by more than {self._limits.update:.0%}")
        if faults:
            raise WrongResult(
                f"{when}on {episode.name}: {'; '.join(faults)}. The worst updates are off by: "
                f"{named}. {self._how_to_repeat}"
            )
        squares = sum(((a - b) ** 2).sum() for a, b in zip(got, expected))
        return {
            "losses": losses,
            "steps_ns": times_ns,
            "worst_updates": {name: errors[name] for name in worst},
            "rel_l2_error": math.sqrt(squares / _sum_of_squares(expected)),
        }

    def _faults(
        self, losses: Iterable[tuple[float, float]], got: list[Array], expected: list[Array]
    ) -> list[str]:
        limits = self._limits
        faults = [
            f"step {step}'s loss is {loss:.7g}, expected {wanted:.7g}"
            for step, (loss, wanted) in enumerate(losses, 1)
            if not abs(loss - wanted) <= limits.loss * max(1, abs(wanted) / 2)
        ]
        total, wanted = _sum_of_squares(got), _sum_of_squares(expected)
        if not abs(total - wanted) <= limits.squares * wanted:
            faults.append(f"the parameters' sum of squares is {total:.7g}, expected {wanted:.7g}")
        return faults

    def _check_normal(self) -> None:
        for name, values in zip(reference.PARAMETERS, self._parameters()):
            if not np.all(np.isfinite(values) & ((values == 0) | (np.abs(values) >= 2.0**-126))):
                raise WrongResult(f"during timing, {name} stopped being finite and normal")


def update_errors(
    start: Sequence[Array], got: Sequence[Array], expected: Sequence[Array]
) -> dict[str, float]:
    errors = {}
    for name, before, actual, wanted in zip(reference.PARAMETERS, start, got, expected):
        size = max(float(np.abs(wanted - before).mean()), reference.RATE / 10)
        error = np.abs(actual - wanted).mean() / size
        errors[name] = float(np.nan_to_num(error, nan=1e9, posinf=1e9))
    return errors


def _sum_of_squares(parameters: Sequence[Array]) -> float:
    return float(sum((p * p).sum() for p in parameters))
