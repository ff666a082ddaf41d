"""Failures that say which configuration of an autotuned kernel they came from."""

import contextlib
from collections.abc import Iterator

from lanekit.model.errors import WrongResult, one_line
from lanekit.model.fatal import is_out_of_memory
from lanekit.verify.binding import Binding


@contextlib.contextmanager
def naming_the_config(binding: Binding) -> Iterator[None]:
    try:
        yield
    except WrongResult as wrong:
        wrong.args = (binding.config + str(wrong),)
        raise


@contextlib.contextmanager
def blaming_the_config(binding: Binding) -> Iterator[None]:
    """For a kernel that has passed with its first configuration."""
    try:
        yield
    except Exception as error:
        if isinstance(error, WrongResult) or not binding.raised_on or is_out_of_memory(error):
            raise
        raise WrongResult(
            f"in a call on {binding.raised_on.name}, the kernel raised {one_line(error)}. Fix that "
            "config, or drop it with `prune_configs_by`."
        ) from error
