"""Print what this Python and its GPU are, as JSON. Without a GPU, exit with the cause."""

import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from lanekit.devices.torch.choice import choose, torch
from lanekit.host import cpu, memory, nvidia
from lanekit.host.source import checkout_commit
from lanekit.model.errors import Unavailable
from lanekit.model.redaction import hidden_variables, with_settings
from lanekit.model.version import __version__

PACKAGES = re.compile(r"(torch|numpy|jax|tinygrad|nvidia|rocm|.*triton).*", re.IGNORECASE)
MODULES = ("triton", "tinygrad", "jiter", "jsonschema_rs", "rich")
VARIABLES = re.compile(r"(CUDA|CUBLAS|CUDNN|HIP|ROCR|HSA|PYTORCH|TORCH\w*|TRITON|XLA|JAX|OMP)_\w+")


def describe():
    device, _ = choose("cuda")
    gpu = nvidia.NvidiaGpu.find(nvidia.cuda_uuid(0))
    found = [name for name in MODULES if importlib.util.find_spec(name)]
    if any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):  # for Triton's launchers
        found.append("a C compiler")
    variables = {name: value for name, value in os.environ.items() if VARIABLES.fullmatch(name)}
    installed = {x.metadata["Name"] or "": x.version for x in importlib.metadata.distributions()}
    described = {
        "versus": __version__,
        "commit": checkout_commit(Path(__file__).resolve()),
        "python": platform.python_version(),
        "os": platform.platform(),
        "cpu": cpu.cpu_name(),
        "cores": cpu.usable_cores(),
        "free_bytes": memory.available_bytes(),
        "gpu": torch.cuda.get_device_name(device),
        "gpus": torch.cuda.device_count(),
        "capability": torch.cuda.get_device_capability(device),
        "free_gpu_bytes": torch.cuda.mem_get_info(device)[0],
        "is_exclusive": bool(gpu and gpu.is_exclusive()),
        "driver": gpu and gpu.driver,
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "rocm": torch.version.hip,
        "packages": {x: installed[x] for x in sorted(installed) if PACKAGES.fullmatch(x)},
        "found": found,
    }
    return with_settings(described, variables, hidden_variables(variables))


if __name__ == "__main__":
    try:
        print(json.dumps(describe()))
    except (Unavailable, ImportError) as error:
        sys.exit(str(error))
