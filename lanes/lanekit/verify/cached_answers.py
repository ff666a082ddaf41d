"""Finds a cache keyed on its inputs' contents. It gives right answers, so only its speed shows.

Each trial times new inputs and the timed ones after the same steps, and a coin says which go first.
Noise may keep step with the calls, but not with the coin, so it favours the timed inputs in at most
half of the trials. Even then, it refuses under 1 in 5,000 right kernels.
"""

from collections.abc import Sequence

from lanekit.judge.base import UNSEEN_TRIALS, Judge
from lanekit.model.errors import WrongResult
from lanekit.model.fatal import suppress_unless_fatal
from lanekit.model.lazy import Array, np
from lanekit.verify.binding import Binding

CACHE_RATIO = 1.5
# A trial adds 1 to the score if the new inputs were slower by that ratio, and else takes 3 off.
_SLOWER, _NOT_SLOWER = 1, -3
_CLEARED, _CAUGHT = -7, 15
_FIRST_TRIAL = 2  # the oracle's experiments roll inputs by 1, so the reference may have seen those
# To last through all of these, a kernel must be slower in about three of four.
_TRIALS = range(_FIRST_TRIAL + 1, UNSEEN_TRIALS - 1)


def may_be_cached(binding: Binding, judge: Judge, repeated_ns: float) -> bool:
    """One call often spares the trials. A probe would not do, as the reference has seen it."""
    binding.held = []
    binding.enter("verify", "making inputs")
    return _time_if_taken(binding, judge.unseen(_FIRST_TRIAL)) > CACHE_RATIO * repeated_ns


def check_not_cached(binding: Binding, judge: Judge) -> None:
    binding.held = []
    coin, score, ratios = np.random.default_rng(judge.seed), 0, []
    for trial in _TRIALS:
        ratios.append(_ratio(binding, judge, trial, new_first=coin.random() < 0.5))
        score += _SLOWER if ratios[-1] >= CACHE_RATIO else _NOT_SLOWER
        if score <= _CLEARED:
            return
        if score >= _CAUGHT:
            break
    raise WrongResult(
        f"the kernel is {np.median(ratios):.1f} times faster on inputs it has seen before, "
        "so timing would measure a cache of answers; compute the result on every call"
    )


def _ratio(binding: Binding, judge: Judge, trial: int, new_first: bool) -> float:
    """How many times as long a call takes on new inputs."""
    # Make the inputs first, or making them would leave the CPU's caches cold for one call.
    binding.enter("verify", "making inputs")
    new, seen, times_ns = judge.unseen(trial), judge.unseen(0), {}
    for is_new in (new_first, not new_first):
        for _ in range(2):  # a cache may keep only what comes twice running
            _time(binding, seen)
        times_ns[is_new] = _time_if_taken(binding, new) if is_new else _time(binding, seen)
    return times_ns[True] / max(times_ns[False], 1)


def _time_if_taken(binding: Binding, inputs: Sequence[Array]) -> int:
    """0 if the kernel raises. Unlike a probe, these inputs may break one of its asserts."""
    with suppress_unless_fatal("the kernel"):
        return _time(binding, inputs)
    return 0


def _time(binding: Binding, inputs: Sequence[Array]) -> int:
    binding.fill(inputs)
    binding.call("checking for cached answers")
    return binding.last_call_ns
