import sys

import pytest

from support.programs import run

# Without the remedy, about 1 process in 200 is wrong on an Intel CPU.
FIRST_CALLS = """
import os
import numpy as np, torch
from lanekit import Lane
from lanekit.authoring.lane import definition_of

lane = definition_of(Lane("x", "torch")).configure(["--device", "cpu", "--threads", "8"])
values = np.linspace(0.1, 2, 65536, dtype="f4")
expected = np.tanh(values.astype("f8"))
wrong = 0
for _ in range(750):
    for _ in range(2):
        if os.fork() == 0:
            lane.open_device()
            x = torch.from_numpy(values)
            x + x  # starts the threads
            os._exit(int(abs(x.tanh().numpy() - expected).max() > 2e-6))
    wrong += sum(os.wait()[1] != 0 for _ in range(2))
raise SystemExit(wrong and f"{wrong} processes were wrong")
"""


@pytest.mark.full
def test_the_first_threaded_call_of_a_fresh_process_is_accurate(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY")  # threads that sleep would not make the call together
    done = run(sys.executable, "-c", FIRST_CALLS)
    assert done.status == 0, done.err
