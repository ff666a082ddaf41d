"""Finding a Python that has a lane's framework."""

import importlib.util
import os
import sys
from pathlib import Path

from lanekit.devices.base import Device
from lanekit.host.console import say
from lanekit.model.errors import Unavailable

CHECKOUT = Path(__file__).resolve().parents[3]
_RESTARTED = "VERSUS_RESTARTED"


def checkout_python(venv: str) -> Path | None:
    """The interpreter of this checkout's environment `venv`, unless that one is running now."""
    folder = CHECKOUT / venv
    in_checkout = (CHECKOUT / "lanes" / "lanekit").is_dir()
    if not in_checkout or folder.resolve() == Path(sys.prefix).resolve():
        return None
    return folder / "bin/python" if (folder / "bin/python").exists() else None


def require(device: type[Device]) -> None:
    for module in (*device.requires, "numpy"):
        if module not in sys.modules and importlib.util.find_spec(module) is None:
            raise Unavailable(
                f"{module} is not installed for {sys.executable}. Run: {device.install}"
            )


def ensure_framework(device: type[Device]) -> None:
    """Return if this interpreter can run the lane, or else restart in the checkout's Python."""
    restarted = os.environ.pop(_RESTARTED, None)
    try:
        require(device)
    except Unavailable:
        if restarted or not (python := checkout_python(device.venv)):
            raise
        say(f"{sys.executable} lacks this lane's packages; restarting in {python}")
        os.environ[_RESTARTED] = "1"
        os.execv(python, [str(python), *sys.orig_argv[1:]])
