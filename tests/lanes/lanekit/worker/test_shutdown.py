"""An accelerator is closed, and its exit handlers run, on every way out that runs any code."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from support.programs import BRIEF, all_gone, eventually, lane, start, state_of, write_lane

CARD = """
import atexit

def log(event):
    with open("log", "a") as file:
        print(event, file=file)

def stall(where):
    if os.environ.get("STALL") == where:
        open("pid.tmp", "w").write(str(os.getpid()))
        os.rename("pid.tmp", "pid")
        while not os.path.exists("go on"):
            time.sleep(0.01)

class Card(Device):
    info = DeviceInfo("made-up", "card")
    def __init__(self, options):
        super().__init__(options)
        atexit.register(log, "idle")
        stall("opening")
        if os.environ.get("STALL") == "refusing":
            raise Unavailable("no compiler")
    def upload(self, host, dtype): return host.copy()
    def refill(self, buffer, host): return host.copy()
    def download(self, buffer): return np.array(buffer)
    def close(self):
        stall("closing")
        print("closing", flush=True)
        log("close")

lane = Lane("x", Card)
lane.kernel("reduce")(lambda x: stall("kernel") or x.sum())
lane.kernel("scan")(lambda x: 1 / 0)
"""


def events():
    return Path("log").read_text().split() if Path("log").exists() else []


def stalled(where):
    """The driver, and its worker's id."""
    driver = start(sys.executable, write_lane(CARD), "reduce_f32_9", *BRIEF, env={"STALL": where})
    eventually(Path("pid").exists)
    return driver, int(Path("pid").read_text())


@pytest.mark.parametrize(
    ("arguments", "stall", "status"),
    [
        (["reduce_f32_9"], "", "ok"),
        (["scan_f32_9"], "", "error"),
        (["reduce_f32_9", "--timeout", "0.3"], "kernel", "timeout"),
    ],
)
def test_after_a_workload(arguments, stall, status):
    ran = lane(write_lane(CARD), *arguments, env={"STALL": stall})
    assert (ran.rows[1]["status"], events()) == (status, ["close", "idle"])


def test_after_an_open_that_fails_half_way():
    ran = lane(write_lane(CARD), "reduce_f32_9", env={"STALL": "refusing"})
    assert (ran.status, events()) == (3, ["idle"])


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.full), signal.SIGKILL]
)
@pytest.mark.parametrize("paused", [pytest.param(False, marks=pytest.mark.full), True])
def test_after_a_signal_to_the_driver(number, paused):
    driver, worker = stalled("kernel")
    if paused:
        os.kill(worker, signal.SIGSTOP)
        eventually(lambda: state_of(worker) == "T")
    driver.send_signal(number)
    assert b"Traceback" not in driver.communicate(timeout=60)[1]
    assert all_gone([worker]) and events() == ["close", "idle"]


def test_after_a_signal_to_the_worker_as_a_scheduler_sends_it():
    driver, worker = stalled("kernel")
    os.kill(worker, signal.SIGTERM)
    assert b"exited with status 143" in driver.communicate(timeout=60)[0]
    assert events() == ["close", "idle"]


def test_after_ctrl_c_while_it_closes():
    driver, _ = stalled("closing")
    driver.send_signal(signal.SIGINT)
    time.sleep(0.3)  # in which an impatient driver would kill it
    Path("go on").touch()
    assert (driver.wait(60), events()) == (130, ["close", "idle"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_after_a_signal_while_it_opens(number):
    driver, worker = stalled("opening")
    driver.send_signal(number)
    assert driver.communicate(timeout=60)[1] == b""
    assert all_gone([worker]) and events() == ["idle"]
