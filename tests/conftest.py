"""Shared by the GPU tests too, so it may import only pytest and the standard library."""

import gc
import os
import signal
import subprocess
import sys
from unittest import mock

import pytest

# The suite runs on two processes, and BLAS pools would only fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Other pools keep all their threads, but those sleep between calls, where they would spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# The tests start hundreds of processes, and each would compile this project anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Under nohup or `&` these are ignored, and programs that the tests stop would inherit that.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def _own_environment():
    """Tests run a worker's code in this process, and a worker sets variables for good."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def _own_folder_and_lock(tmp_path, monkeypatch, _own_environment):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VERSUS_LOCK", str(tmp_path.with_suffix(".lock")))
    # This process has made its pool by now, and the lanes that a test starts get every core.
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)


@pytest.fixture(autouse=True)
def _quick_collections():
    """Workers collect garbage after each workload, and would go through all of torch's objects."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or destructors would not run


@pytest.fixture(scope="session")
def old_tinygrad(tmp_path_factory):
    """A folder with tinygrad 0.13."""
    folder = tmp_path_factory.mktemp("old")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
    subprocess.run([*install, "tinygrad==0.13.0"], check=True, capture_output=True)
    return folder
