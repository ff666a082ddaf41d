"""Finds a cache keyed on its inputs' contents. It gives right answers, so only its speed shows.

Each trial times new inputs and the timed ones after the same steps, and a coin says which go first.
Noise may keep step with the calls, but not with the coin, so it favours the timed inputs in at most
half of the trials. Even then, under 1 in 5,000 right kernels is refused.
"""

from collections.abc import Sequence

from lanekit.judge.base import Judge
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.verify.binding import Binding

CACHE_RATIO = 1.5
# A trial adds 1 to the score if the new inputs were slower by that ratio, and else takes 3 off.
_SLOWER, _NOT_SLOWER = 1, -3
_CLEARED, _CAUGHT = -7, 15
_FIRST_TRIAL = 2  # the oracle's experiments roll inputs by 1, so the reference may have seen those
_MOST_TRIALS = 60  # to last so long, a kernel must be slower in about three of four


def may_be_cached(binding: Binding, judge: Judge, repeated_ns: float) -> bool:
    """One call clears most large kernels. A probe would not do, as the reference has seen it."""
    binding.held = []
    binding.enter("verify", "making inputs")
    return _time_on(binding, judge.unseen(_FIRST_TRIAL)) > CACHE_RATIO * repeated_ns


def check_not_cached(binding: Binding, judge: Judge, seed: int) -> None:
    binding.held = []
    coin, score = np.random.default_rng(seed), 0
    ratios: list[float] = []
    while score < _CAUGHT and len(ratios) < _MOST_TRIALS:
        trial = _FIRST_TRIAL + 1 + len(ratios)
        ratios.append(_trial(binding, judge, trial, new_first=coin.random() < 0.5))
        score += _SLOWER if ratios[-1] >= CACHE_RATIO else _NOT_SLOWER
        if score <= _CLEARED:
            return
    raise WrongResult(
        f"the kernel is {np.median(ratios):.1f} times faster on inputs it has seen before, "
        "so timing would measure a cache of answers; compute the result on every call"
    )


def _trial(binding: Binding, judge: Judge, trial: int, new_first: bool) -> float:
    """How many times as long a call takes on new inputs."""
    # Make the inputs first, or making them would leave the CPU's caches cold for one call.
    binding.enter("verify", "making inputs")
    new, seen = judge.unseen(trial), judge.unseen(0)
    order = (new, seen) if new_first else (seen, new)
    first_ns, second_ns = (max(_time_after(binding, seen, inputs), 1) for inputs in order)
    return first_ns / second_ns if new_first else second_ns / first_ns


def _time_after(binding: Binding, seen: Sequence[Array], inputs: Sequence[Array]) -> int:
    for _ in range(2):  # a cache may keep only what comes twice running
        _time_on(binding, seen)
    return _time_on(binding, inputs)


def _time_on(binding: Binding, inputs: Sequence[Array]) -> int:
    binding.fill(inputs)
    binding.call("checking for cached answers")
    return binding.last_call_ns
