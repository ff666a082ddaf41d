"""The plugin that JAX is told to get must suit the driver, and leave torch working."""

import pytest

from lanekit.devices.jax import choice
from lanekit.host.gpus import AMD, NVIDIA, InstalledGpu


@pytest.mark.parametrize(
    ("vendor", "driver", "installed", "extra"),
    [
        (NVIDIA, (13, 0), "nvidia-cudnn-cu13", "cuda13"),
        (NVIDIA, (13, 0), "nvidia-cudnn-cu12", "cuda12"),
        (NVIDIA, (12, 4), None, "cuda12"),
        (NVIDIA, (13, 1), None, "cuda13"),
        (NVIDIA, None, None, "cuda13"),
        (AMD, None, None, "rocm7-local"),
    ],
)
def test_the_plugin_for_jax(vendor, driver, installed, extra, monkeypatch):
    monkeypatch.setattr(choice, "package_version", lambda name: (name == installed and "9", None))
    assert f"'jax[{extra}]'" in choice.plugin_hint(InstalledGpu(vendor, "Made-up GPU", driver))
