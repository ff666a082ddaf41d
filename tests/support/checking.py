"""`versus.check` with a fixed seed."""

import pytest

from versus import WrongResult, check


def refusal(*arguments, **keywords):
    with pytest.raises(WrongResult) as raised:
        check(*arguments, **{"seed": 0, **keywords})
    return str(raised.value)


def passes(*arguments, **keywords):
    return check(*arguments, **{"seed": 0, **keywords}).probes > 0
