"""With this folder's parent on the path, `import torch` gives the real one and a made-up GPU."""

import importlib
import sys
from pathlib import Path

import made_up_gpu

sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parents[1]]
del sys.modules["torch"]
made_up_gpu.install(importlib.import_module("torch"))
