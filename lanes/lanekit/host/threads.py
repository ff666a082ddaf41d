"""How many threads a lane gets. All of its pools get the one count, so its rows can state it."""

import os
from collections.abc import Mapping
from functools import cache

from lanekit.host.console import say
from lanekit.host.cpu import default_threads
from lanekit.model.errors import UsageError
from lanekit.model.text import listed

_GENERAL = "OMP_NUM_THREADS"
POOL_VARIABLES = (
    _GENERAL, "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "PJRT_NPROC",
    "CPU_COUNT", "NUM_CPU_THREADS", "POCL_MAX_PTHREAD_COUNT",  # tinygrad's
)  # fmt: skip
_say_once = cache(say)


def usual_threads() -> int:
    """What the environment asks for, or else what the machine has."""
    return next(iter(_counts_in(os.environ).values()), None) or default_threads()


def check_exported_threads() -> None:
    """For a driver that is about to use `usual_threads`."""
    counts = _counts_in(os.environ)
    if others := [setting for setting, count in counts.items() if count != usual_threads()]:
        first = next(iter(counts))
        if not _counts_in({_GENERAL: os.environ.get(_GENERAL, "")}):
            raise UsageError(
                f"the environment has {first} but {listed(others)}; choose with --threads N"
            )
        _say_once(f"warning: {first} sets every thread pool, in place of {listed(others)}")


def threads_set_for(
    name: str, env: Mapping[str, str], its_option: int | None, runs_option: int | None
) -> int | None:
    """The count that the user has set for one contender of a run, if any."""
    for variable in POOL_VARIABLES:
        if env.get(variable) and not _counts_in({variable: env[variable]}):
            raise UsageError(f"{variable} of {name!r} is no thread count; give a number from 1")
    counts = _counts_in(env)
    for whose, count in (("its", its_option), ("the run's", runs_option)):
        if count:
            counts[f"{whose} --threads {count}"] = count
    if len(set(counts.values())) > 1:
        raise UsageError(
            f"{name!r} has conflicting thread counts: {listed(list(counts))}; keep only one"
        )
    return next(iter(counts.values()), None)


def _counts_in(env: Mapping[str, str]) -> dict[str, int]:
    """By `NAME=VALUE`. Of OpenMP's list for nested levels, the first is the pool's size."""
    firsts = {name: env.get(name, "").partition(",")[0].strip() for name in POOL_VARIABLES}
    return {
        f"{name}={env[name]}": int(first)
        for name, first in firsts.items()
        if first.isdecimal() and int(first)
    }
