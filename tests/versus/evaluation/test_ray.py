"""examples/ray_evaluator.py, on a Ray of its own that never leaves loopback."""

import contextlib
import ipaddress
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from support.problems import write_problem, write_solution
from support.programs import ROOT, all_gone, eventually, lacking, need_module, start

pytestmark = pytest.mark.full

OPTIONS = {"device": "cpu", "threads": 1, "precision": 1000, "time_limit": 0.01}
# The first time that it loads, it notes its process id and waits to be killed.
STALLS = """
import os, time, torch, torch.nn as nn
if not os.path.exists({mark!r}):
    os.symlink(str(os.getpid()), {mark!r} + ".pid")
    open({mark!r}, "w").close()
    time.sleep(600)
"""


def only_loopback():
    """A prefix that gives a command a network of its own, or none where that is not allowed."""
    ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin")
    prefix = ["unshare", "-rn", "sh", "-c", f'{ip} link set lo up && exec "$@"', "sh"]
    has_tools = ip and shutil.which("unshare")
    works = has_tools and not subprocess.run([*prefix, "true"], capture_output=True).returncode
    return prefix if works else []


def addresses_of(process):
    """Both ends of its sockets. psutil would look in this process's network, not in that one's."""
    folder, links, found = Path(f"/proc/{process.pid}"), set(), set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for fd in (folder / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                links.add(os.readlink(fd))
        for table in [*folder.glob("net/tcp*"), *folder.glob("net/udp*")]:
            for row in map(str.split, table.read_text().splitlines()[1:]):
                if f"socket:[{row[9]}]" in links:
                    found |= {address_in(end) for end in row[1:3] if not end.endswith(":0000")}
    return found


def address_in(text):
    raw = bytes.fromhex(text.partition(":")[0])
    words = f"{len(raw) // 4}I"
    address = ipaddress.ip_address(struct.pack(f"={words}", *struct.unpack(f">{words}", raw)))
    return getattr(address, "ipv4_mapped", None) or address


@pytest.fixture
def short_folder():
    """The path of a socket may have only 107 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="r", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextlib.contextmanager
def running_example(requests, folder):
    Path("requests.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in requests))
    command = [sys.executable, ROOT / "examples/ray_evaluator.py", "requests.jsonl"]
    command += ["--actors", 2, "--options", json.dumps(OPTIONS)]
    # With no address, the example starts its own Ray, and passes the settings that keep it quiet.
    env = {"RAY_ADDRESS": "", "RAY_TMPDIR": str(folder), "TMPDIR": str(folder)}
    with open("out", "wb") as out, open("err", "wb") as err:
        example = start(*only_loopback(), *command, env=env, stdout=out, stderr=err)
    try:
        yield example
    finally:
        if example.poll() is None:
            for process in [*psutil.Process(example.pid).children(recursive=True), example]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            example.wait()
        print(Path("err").read_text())


def test_no_result_is_lost_when_an_actor_is_killed(short_folder):
    need_module("ray")
    if sys.platform != "linux":
        lacking("Linux, to see what Ray listens on")
    mark = Path("stalled").resolve()
    double = write_problem("double.py", "", "x * 2")
    square = Path(write_problem("square.py", "", "x * x")).read_text()
    cases = {
        "right": (double, write_solution("right.py", "", "x + x"), "ok"),
        "stalls": (double, write_solution("stalls.py", "", "x + x", STALLS.format(mark=str(mark))), "ok"),
        "empty": (double, None, "error"),
        "wrong": (square, Path("right.py").read_text(), "failed"),
        "missing": (square, "missing.py", "error"),
        "bad line": (None, "", "error"),
    }  # fmt: skip
    requests = [{"id": name, "problem": x[0], "solution": x[1]} for name, x in cases.items()]

    with running_example(requests, short_folder) as example:
        eventually(lambda: mark.exists() or example.poll() is not None)
        assert example.poll() is None
        started = psutil.Process(example.pid).children(recursive=True)
        addresses = set().union(*map(addresses_of, [example, *started]))
        assert addresses and all(address.is_loopback for address in addresses), addresses

        solution = psutil.Process(int(os.readlink(f"{mark}.pid")))
        actor = next(x for x in solution.parents() if x.cmdline()[0].startswith("ray::Actor"))
        assert actor in started
        orphans = actor.children(recursive=True)
        actor.kill()
        all_gone([process.pid for process in orphans])
        assert example.wait(timeout=180) == 2  # for the bad line

    answers = [json.loads(line) for line in Path("out").read_text().splitlines()]
    statuses = sorted((answer["id"], answer["status"]) for answer in answers)
    assert statuses == sorted((name, case[2]) for name, case in cases.items())
    assert all(answer["speedup"] > 0 for answer in answers if answer["status"] == "ok")
    all_gone([process.pid for process in started])
    assert list(short_folder.glob("versus-*")) == []
