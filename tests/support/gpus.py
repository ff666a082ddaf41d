"""Environments in which a lane finds made-up GPUs. tests/fakes has what they do."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from support.programs import ROOT, need

FAKES = ROOT / "tests/fakes"
UUIDS = [f"GPU-{n * 4}-{n * 2}-{n * 2}-{n * 2}-{n * 6}" for n in ("a0", "a1")]
REASONS = "-DREASONS=nvmlDeviceGetCurrentClocksEventReasons"


@cache
def _libraries(flags):
    folder = Path(tempfile.mkdtemp(prefix="made-up-driver-"))
    atexit.register(shutil.rmtree, folder)
    for source, name in (("cuda.c", "libcuda.so.1"), ("nvml.c", "libnvidia-ml.so.1")):
        command = [need("cc"), "-shared", "-fPIC", *flags, FAKES / "nvidia" / source]
        subprocess.run([*command, "-o", folder / name], check=True)
    (folder / "libnvrtc.so").symlink_to("libcuda.so.1")
    return folder


def driver(*flags, **env):
    """libcuda and NVML, built with these flags. What they "compile" stays in a cache of its own."""
    need("g++")
    folder = _libraries(flags or (REASONS,))
    return {
        "LD_LIBRARY_PATH": str(folder),
        "CACHEDB": str(folder / "cache.db"),
        "NOOPT": "1",
        **env,
    }


def torch_cuda(**env):
    paths = f"{FAKES / 'torch_cuda'}:{ROOT / 'lanes'}:{ROOT}"
    return driver(**{"PYTHONPATH": paths, "FAKE_TORCH_LOG": str(Path("starts").resolve()), **env})
