"""A package that is not installed is the environment's fault, and not the code's."""

import sys

_DEEPEST = 20  # causes can form a cycle


def missing_package(error: BaseException | None) -> str | None:
    """The cause and remedy, if `error` came from a missing top-level package."""
    for _ in range(_DEEPEST):
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            return (
                f"the package {error.name} is not installed. "
                f"Run: {sys.executable} -m pip install {error.name}"
            )
        error = error and (error.__cause__ or error.__context__)
    return None
