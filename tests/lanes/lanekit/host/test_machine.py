"""Probes of the machine, on made-up /proc and /sys trees."""

import platform
import sys
from pathlib import Path

import pytest

from lanekit.host import cpu, memory
from support.programs import lacking, run


def tree(**files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return Path.cwd()


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        (
            {
                "proc/self/cgroup": "0::/a/b",
                "sys/fs/cgroup/a/b/cpu.max": "max 100000",
                "sys/fs/cgroup/a/cpu.max": "250000 100000",
            },
            2,
        ),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "2:cpu,cpuacct:/docker/x",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            3,
        ),
    ],
)
def test_threads_follow_affinity_and_the_cgroup_quota(files, threads, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(8)), raising=False)
    assert cpu.default_threads(tree(**files)) == threads


def test_inner_caches_are_the_data_caches_or_small_defaults():
    assert cpu.inner_cache_bytes(tree()) == (32 << 10, 512 << 10)
    caches = ["1 Data 48K", "1 Instruction 64K", "2 Unified 2048K", "3 Unified 307200K"]
    files = {
        f"sys/devices/system/cpu/cpu0/cache/index{index}/{name}": text
        for index, cache in enumerate(caches)
        for name, text in zip(("level", "type", "size"), cache.split())
    }
    assert cpu.inner_cache_bytes(tree(**files)) == (48 << 10, 2 << 20)


def test_free_memory_follows_the_cgroup_and_ignores_page_cache():
    files = {
        "proc/meminfo": "MemAvailable: 1000000 kB",
        "proc/self/cgroup": "0::/",
        "sys/fs/cgroup/memory.max": "5000",
        "sys/fs/cgroup/memory.stat": "anon 1000\nfile 3000",
    }
    assert memory.available_bytes(tree(**files)) == 4000


def test_the_heaps_free_end_can_be_kept_while_its_holes_are_given_back():
    script = """
import numpy as np
from lanekit.host import memory
memory.keep_freed_memory()
hole, between, end = (np.ones(megabytes << 20, np.uint8) for megabytes in (64, 8, 32))
del hole, end
for keep_end in (True, False):
    before = memory.resident_bytes()
    memory.release_freed_memory(keep_end)
    print(round((before - memory.resident_bytes()) / 2**23) * 8)
"""
    if platform.libc_ver()[0] != "glibc":
        lacking("glibc")
    assert run(sys.executable, "-c", script).out.split() == ["64", "32"]


@pytest.mark.parametrize(("sysctl", "threads"), [("6", 6), (None, 10)], ids=["Apple", "Intel"])
def test_a_mac_uses_only_its_performance_cores(monkeypatch, sysctl, threads):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(cpu, "allowed_cores", lambda: list(range(10)))
    monkeypatch.setattr(cpu, "output_of", lambda *words: "perflevel0" in words[-1] and sysctl)
    assert (cpu.default_threads(Path()), cpu.usable_cores(Path())) == (threads, 10)
