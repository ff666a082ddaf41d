"""The hardware that a measurement in the caller's process occupies."""

from collections.abc import Iterable
from pkgutil import resolve_name

from lanekit.devices.arrays import framework_of, is_operand
from lanekit.devices.base import Device
from lanekit.host.gpus import MACHINE, Hardware, hardware_of
from lanekit.host.nvidia import cuda_cards
from lanekit.model.trees import leaves


def occupied_by(devices: Iterable[Device]) -> Hardware:
    """The CPU counts only if there is no other, since a GPU's kernel may take host scalars."""
    accelerators = (device.info for device in devices if device.info.type != "cpu")
    cards = (hardware_of(info.identity, cuda_cards) for info in accelerators)
    return frozenset().union(*cards) or MACHINE


def occupied_by_arguments(arguments: object) -> Hardware:
    """Known before anything has run."""
    try:
        arrays = [(framework_of(x), x) for x in leaves(arguments, "").values() if is_operand(x)]
        places = {(owner, place) for owner, x in arrays for place in owner.locations(x)}
        return occupied_by(resolve_name(owner.callers_device)([place]) for owner, place in places)
    except Exception:  # the checks will say what is wrong with them
        return MACHINE
