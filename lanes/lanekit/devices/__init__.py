"""Device adapters: how one framework uploads, synchronizes and times."""

from lanekit.devices.base import Device
from lanekit.devices.numpy_device import NumpyDevice
from lanekit.devices.tinygrad_device import TinygradDevice
from lanekit.devices.torch_device import TorchDevice

DEVICES: dict[str, type[Device]] = {
    "numpy": NumpyDevice,
    "torch": TorchDevice,
    "tinygrad": TinygradDevice,
}
