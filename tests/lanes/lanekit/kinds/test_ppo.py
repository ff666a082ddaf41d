"""A training step that skips any of its parts fails."""

import numpy as np
import pytest

from lanekit import Lane, Training
from lanekit.devices.numpy.device import NumpyDevice
from lanekit.kinds.ppo import reference as ppo
from lanekit.model.errors import WrongResult
from lanekit.verify.training import MOST_STEPS
from support.in_process import NO_REPEATS, verify_lane


class Immutable(NumpyDevice):
    def refill(self, buffer, host):
        return self.upload(host, "f32")


def numpy_lane(skip=None, steps_seen=None, device="numpy", holder=lambda parameters: parameters):
    lane = Lane("test", device)

    @lane.setup("ppo")
    def setup(job):
        parameters = [job.constant(np.zeros(shape)) for shape in ppo.PARAMETERS.values()]
        state = {}

        def reset():
            state.update(step=0, m=[0] * 21, v=[0] * 21)

        def step(*batch):
            loss, gradients = ppo.loss_and_gradients(parameters, batch)
            state["step"] = t = state["step"] + 1
            if steps_seen is not None:
                steps_seen.append(t)
            for network, own in (("actor", range(11)), ("critic", range(11, 21))):
                norm = np.sqrt(sum((gradients[i] ** 2).sum() for i in own))
                scale = 1 if skip == f"{network} clip" else min(1, 0.5 / (norm + 1e-6))
                for i in () if skip in (f"{network} optimizer", "backward") else own:
                    g = (gradients[i] * scale).astype(np.float32)
                    m = state["m"][i] = 0.9 * state["m"][i] + 0.1 * g
                    v = state["v"][i] = 0.999 * state["v"][i] + 0.001 * g * g
                    if skip != list(ppo.PARAMETERS)[i]:
                        parameters[i] -= (
                            1e-3 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
                        )
            if skip == "staying finite" and t > 20:
                parameters[3][0] = np.inf
            return np.float32(loss)

        return Training(step, parameters=holder(parameters), reset=reset)

    return lane


@pytest.mark.parametrize("size", [1, 7, 256])
def test_a_right_step_passes(size):
    for seed in range(5):
        fields = verify_lane(numpy_lane(), f"ppo_f32_{size}", seed, clock=NO_REPEATS)
        assert len(fields["losses"]) == len(fields["steps_ns"]) == 3
        assert len(fields["worst_updates"]) == 5


@pytest.mark.parametrize("size", [7, 256])
@pytest.mark.parametrize(
    "skip",
    [
        "backward",
        "actor clip",
        "critic clip",
        "actor optimizer",
        "critic optimizer",
        "actor.log_std",
        "critic.2.bias",
    ],
)
def test_a_step_that_skips_a_part_fails_and_names_the_tensors(skip, size):
    with pytest.raises(
        WrongResult, match=r"worst updates are off by: (\S+ \S+%(, |\.)){5}"
    ) as failure:
        verify_lane(numpy_lane(skip), f"ppo_f32_{size}")
    assert "." not in skip or f"off by: {skip} " in str(failure.value)


def test_training_restarts_however_many_steps_are_timed():
    steps = []
    verify_lane(numpy_lane(steps_seen=steps), "ppo_f32_4", calls=3 * MOST_STEPS + 1)
    assert len(steps) > 3 * MOST_STEPS
    assert max(steps) <= MOST_STEPS


def test_numbers_that_stop_being_finite_fail():
    with pytest.raises(WrongResult, match="stopped being finite"):
        verify_lane(numpy_lane("staying finite"), "ppo_f32_4", calls=30)


def test_a_device_whose_refill_makes_new_buffers_can_train():
    assert len(verify_lane(numpy_lane(device=Immutable), "ppo_f32_7")["losses"]) == 3
    with pytest.raises(TypeError, match="must be the list that the step reads"):
        verify_lane(numpy_lane(device=Immutable, holder=tuple), "ppo_f32_7")
