"""Real processes on made-up GPUs: which of them measure at once, and which wait."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from collate import load
from lanekit.host.gpus import MACHINE
from lanekit.host.lock import HardwareLock
from support.gpus import driver, torch_cuda
from support.programs import (
    BRIEF,
    VERSUS,
    eventually,
    lane,
    need_module,
    run,
    start,
    versus,
    write_lane,
)

A, B = frozenset({"0000:1a:00"}), frozenset({"0000:1b:00"})
W = "reduce_f32_9"
ONCE = ["-w", W, "--rounds", "1", *BRIEF]
full = pytest.mark.full
# It notes each opening of its device, and its kernel stays on it for as long as `hold` exists.
ON_A_GPU = """
from lanekit.devices.numpy.device import NumpyDevice
from lanekit.host.nvidia import cuda_uuid
NAME = os.environ.get("NAME", "x")
class Gpu(NumpyDevice):
    def __init__(self, options):
        Device.__init__(self)
        print(len(os.sched_getaffinity(0)), file=open(f"opened-{NAME}", "a"), flush=True)
        ordinal = os.environ.get("ITS_OWN_CHOICE") or options.device.partition(":")[2] or "0"
        self.info = DeviceInfo("Made-up GPU", "cuda", identity=cuda_uuid(int(ordinal)))
lane = Lane("mine", Gpu)

@lane.kernel("reduce")
def reduce(x):
    while os.path.exists("hold"):
        open(f"measuring-{NAME}", "w").close()
        time.sleep(0.1)
    return x.sum()
"""


@pytest.fixture
def begin():
    """Starts `versus run` with these arguments, and stores its rows in a folder of its name."""
    write_lane("", head=ON_A_GPU)
    with contextlib.ExitStack() as stack:

        def begin(name, *arguments, **env):
            command = [*VERSUS, "run", *(arguments or ["mine.py"]), *ONCE, "--out", name]
            command += ["--timeout", "600"]
            process = stack.enter_context(start(*command, env=driver(NAME=name, **env)))
            stack.callback(process.terminate)
            return process

        yield begin


@pytest.fixture
def other():
    lock = HardwareLock()
    yield lock
    lock.release()


def is_busy(rows):
    return any(flag["name"] == "busy" for row in rows for flag in row.get("flags", ()))


def ends_unflagged(process, name):
    _, said = process.communicate(timeout=600)
    assert process.returncode == 0, said
    cells = load(name).cells()[W]
    return all(cell.status == "ok" for cell in cells) and "busy" not in str(
        [c.flags for c in cells]
    )


@pytest.mark.parametrize("count", [2, pytest.param(8, marks=full)])
def test_shards_on_their_own_gpus_run_side_by_side_and_a_second_on_one_waits(begin, count):
    Path("hold").touch()
    # As under Slurm, each sees only its own card, as number 0.
    shards = {
        f"shard{n}": begin(f"shard{n}", FAKE_CARDS=str(n), CUDA_VISIBLE_DEVICES="0")
        for n in range(count)
    }
    eventually(lambda: all(Path(f"measuring-{name}").exists() for name in shards), 600)
    second = begin("second", "mine.py --device cuda:1")
    assert b"waiting for versus run" in second.stderr.readline()
    assert not Path("opened-second").exists()
    Path("hold").unlink()
    assert all(ends_unflagged(process, name) for name, process in shards.items())
    assert ends_unflagged(second, "second")


@full
@pytest.mark.parametrize(
    ("arguments", "env", "held"),
    [
        (["mine.py"], {"FAKE_MIG": "3"}, A),
        (["mine.py"], {}, MACHINE),
        (["mine.py"], {"ITS_OWN_CHOICE": "1"}, B),
        (["mine.py"], {"ITS_OWN_CHOICE": "5"}, B),  # which has no identity
        (["mine.py", "asm"], {}, B),
        (["mine.py", "-w", "transfer_f32_9"], {}, B),
    ],
)
def test_a_run_waits_for_all_that_it_may_use(begin, other, arguments, env, held):
    assert other.acquire("someone else", held)
    process = begin("out", *arguments, **env)
    assert b"waiting for someone else" in process.stderr.readline()
    other.release()
    assert ends_unflagged(process, "out")


@full
def test_runs_that_want_two_gpus_in_opposite_orders_both_end(begin, other):
    assert other.acquire("someone else", A | B)
    contenders = ["ITS_OWN_CHOICE=0 mine.py", "ITS_OWN_CHOICE=1 mine.py"]
    runs = {name: begin(name, *contenders, FAKE_CARDS=name) for name in ("01", "10")}
    assert all(b"waiting" in process.stderr.readline() for process in runs.values())
    other.release()
    assert all(ends_unflagged(process, name) for name, process in runs.items())


@full
def test_a_run_keeps_only_the_card_in_use_and_no_cores(begin, other):
    Path("hold").touch()
    process = begin("out", "mine.py", "--threads", "1", ITS_OWN_CHOICE="1")
    eventually(Path("measuring-out").exists)
    assert other.acquire("someone else", A) and not other.acquire("someone else", B)
    Path("hold").unlink()
    assert ends_unflagged(process, "out")
    assert Path("opened-out").read_text().split() == [str(len(os.sched_getaffinity(0)))]


@full
def test_a_run_that_turns_out_to_need_the_machine_is_pinned(begin):
    assert ends_unflagged(begin("out", "mine.py", "--threads", "1", ITS_OWN_CHOICE="5"), "out")
    assert Path("opened-out").read_text().split()[-1] == "1"


@full
@pytest.mark.parametrize("name", ["torchlane", "tinylane"])
def test_each_frameworks_lane_is_flagged_only_on_a_card_that_is_held(other, name):
    assert other.acquire("someone else", B)
    rows = [lane(name, "scan_f32_9", env=torch_cuda(FAKE_CARDS=card)).rows for card in "01"]
    assert list(map(is_busy, rows)) == [False, True]


def test_no_wait_flags_only_a_shared_card(other):
    write_lane("", head=ON_A_GPU)
    assert other.acquire("someone else", B)
    for card, is_shared in (("0", False), ("1", True)):
        ran = versus("run", "mine.py", *ONCE, "--no-wait", env=driver(CUDA_VISIBLE_DEVICES=card))
        assert ("busy" in ran.out, "sharing" in ran.err) == (is_shared, is_shared)


@full
def test_compare_waits_only_for_the_card_of_its_arguments(other):
    code = (
        "import torch, versus; torch.cuda.set_device(0); x = torch.ones(8, device='cuda'); "
        "print(versus.compare([torch.neg], (x,), time_limit=0.01)['neg'].status)"
    )
    assert other.acquire("someone else", B)
    assert run(sys.executable, "-c", code, env=torch_cuda()).out == "ok\n"
    with start(sys.executable, "-c", code, env=torch_cuda(FAKE_CARDS="1")) as process:
        assert b"waiting for someone else" in process.stderr.readline()
        other.release()
        assert process.communicate(timeout=600)[0] == b"ok\n"


@full
def test_an_array_that_is_sharded_over_two_cards_occupies_both():
    need_module("jax")
    code = """
import jax, numpy as np
from lanekit.devices import base, occupied
from lanekit.devices.jax import device
device.describe = lambda at, threads: base.DeviceInfo("Made-up", "cuda", identity=f"0000:0{at.id}:00")
halves = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), "x"), jax.P("x"))
for place in (jax.devices()[1], halves):
    print(*sorted(occupied.occupied_by_arguments([jax.device_put(np.ones(4), place), np.ones(1)])))
"""
    ran = run(sys.executable, "-c", code, env={"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"})
    assert ran.out == "0000:01:00\n0000:00:00 0000:01:00\n"
