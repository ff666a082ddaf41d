"""Probes of the machine, on made-up /proc and /sys trees."""

import json
import sys
from pathlib import Path

import pytest

from lanekit.host import cpu, memory
from lanekit.model.redaction import REDACTED, without_secrets, words_without_secrets
from support.programs import need, run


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
    monkeypatch.setattr(cpu, "allowed_cores", lambda: list(range(8)))
    assert cpu.default_threads(tree(**files)) == threads


def test_free_memory_follows_the_cgroup_and_ignores_page_cache():
    files = {
        "proc/meminfo": "MemAvailable: 1000000 kB",
        "proc/self/cgroup": "0::/",
        "sys/fs/cgroup/memory.max": "5000",
        "sys/fs/cgroup/memory.stat": "anon 1000\nfile 3000",
    }
    assert memory.available_bytes(tree(**files)) == 4000


def test_secrets_are_told_from_switches():
    settings = {"HF_TOKEN": "hf_abc", "URL": "https://me:pw@host/", "HCQ2": "1", "PASSES": "3"}
    assert without_secrets(settings) == {**settings, "HF_TOKEN": REDACTED, "URL": REDACTED}


FAKE_NVML = """
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *id, const char **h) { *h = "Made-up GPU"; return strcmp(id, "GPU-01010101-0101-0101-0101-010101010101"); }
int nvmlDeviceGetName(const char *h, char *to, unsigned n) { strncpy(to, h, n); return 0; }
int nvmlSystemGetDriverVersion(char *to, unsigned n) { strncpy(to, "1.2", n); return 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *h, unsigned long long *mask) { *mask = 0x45; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetUuid(char *id, int device) { memset(id, device, 16); return 0; }
"""


def test_nvml_gives_name_driver_and_throttling():
    tree(**{"fake.c": FAKE_NVML})
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        assert run(need("cc"), "-shared", "-fPIC", "fake.c", "-o", name).status == 0
    ask = "import json; from lanekit.host.nvidia import NvidiaGpu as G; g = G.of_cuda_device(1); print(json.dumps([g.name, g.driver, g.throttling(), G.of_cuda_device(0)]))"
    printed = run(sys.executable, "-c", ask, env={"LD_LIBRARY_PATH": str(Path.cwd())}).out
    assert json.loads(printed) == ["Made-up GPU", "1.2", ["power cap", "temperature"], None]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("--api-token abc --api-key=abc --db-pass abc", "--api-token ? --api-key=? --db-pass ?"),
        ("--key sk-19fA --auth a=b -password -abc", "--key ? --auth ? -password ?"),
        ("-e MY_KEY=abc --env=HF_TOKEN=abc", "-e MY_KEY=? --env=HF_TOKEN=?"),
        ("--from https://me:abc@host --to=ftp://abc@host", "--from ? --to=?"),
        ("--url https://host/x?a=1&token=abc", "--url https://host/x<>a=1&token=?"),
        ("--tokenizer gpt2 --bypass L2 --sort-key col1 --key-order Rows --author a1b2", None),
        ("--sort-key rows --passes fuse,dce --max-tokens 1048576", None),
        ("--no-auth --block 64 --use-token=1 -o PasswordAuthentication=no", None),
    ],
)
def test_secrets_are_taken_out_of_a_command_line(typed, stored):
    expected = (stored or typed).replace("?", REDACTED).replace("<>", "?").split()
    assert words_without_secrets(typed.split()) == words_without_secrets(expected) == expected


@pytest.mark.parametrize(
    "word", ["Authorization: Bearer abc", "X-Api-Key: abc", "A=1 TOKEN=abc run", "run --token abc"]
)
def test_a_secret_within_one_word_is_found(word):
    assert "abc" not in words_without_secrets(["--option", word])[1]
    assert without_secrets({"option": word}) == {"option": REDACTED}
