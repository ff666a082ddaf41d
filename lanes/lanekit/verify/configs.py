"""Failures that say which configuration of an autotuned kernel they came from."""

import contextlib
from collections.abc import Iterator

from lanekit.model.errors import WrongResult, one_line
from lanekit.model.fatal import is_out_of_memory
from lanekit.verify.binding import Binding


@contextlib.contextmanager
def naming_the_config(binding: Binding) -> Iterator[None]:
    autotuners = binding.autotuners
    try:
        yield
    except WrongResult as wrong:
        wrong.args = (autotuners.prefix + str(wrong),)
        raise
    except Exception as error:
        if not (autotuners.is_varied and binding.raised_on) or is_out_of_memory(error):
            raise
        raise WrongResult(
            f"{autotuners.prefix}in a call on {binding.raised_on.name}, the kernel raised "
            f"{one_line(error)}. Fix that config, or drop it with `prune_configs_by`."
        ) from error
