"""What a check concludes, in a form that two ways of checking can be compared by."""

import warnings

from versus import WrongResult, check


def verdict(kernel, reference, args, **keywords):
    """For a pass, the probes and the flags. For a failure, the inputs and the output it names."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            checked = check(kernel, reference, args, seed=0, **keywords)
    except WrongResult as wrong:
        return False, str(wrong).partition(", ")[0]
    return True, checked.probes, checked.dropped, [flag["name"] for flag in checked.flags]
