"""A warm parent: a process that has made a worker's slow imports, and done nothing else.

It forks each worker, which then runs its script from the top. Where a fork would not be safe, it
becomes the one worker itself.
"""

import contextlib
import ctypes
import gc
import glob
import mmap
import os
import random
import signal
import socket
import sys
import warnings

from lanekit.host.files import read
from lanekit.host.pipes import WORKER_VARIABLE, send
from lanekit.host.placement import thread_ids
from lanekit.host.preloads import import_again
from lanekit.host.programs import adopt_orphans, children_of, isolate
from lanekit.model.wire import from_wire
from lanekit.model.worker_messages import Exited, Fork, Forked, Reap, Warm, Warmed

_FORK_VARIABLE = "VERSUS_FORK"  # 0 is for a library that breaks in a fork, and shows no sign of it
_FDS = 4  # for requests, for answers, and both ends of that for output
_MOST_PAD_PAGES, _HEADER_BYTES = 31, 8  # glibc would map a larger block, and leave its heap
_pads: list[object] = []


def fork_workers(fd: int) -> None:
    """Return in each worker. The parent itself exits once its driver has hung up."""
    control = socket.socket(fileno=fd)
    with control.makefile("rb", buffering=0) as lines:
        warm = from_wire(lines.readline())
    assert isinstance(warm, Warm)
    devices = _open_devices()
    with contextlib.suppress(Exception):  # the worker meets the same error, and reports it
        import_again(warm.preloads)
    forks = os.environ.get(_FORK_VARIABLE) != "0" and _can_fork(devices)
    gc.freeze()  # or each worker's first collection would copy most of these pages
    if forks and warm.ends_strays:
        _fork_under_a_keeper(control)
    send(fd, Warmed(forks))
    if warm.ends_strays:
        adopt_orphans()
    request, fds = _serve(control, forks, warm.ends_strays)
    control.close()
    _become_worker(request, fds)
    if warm.ends_strays:  # so that they can be found while it lives
        adopt_orphans()


def _fork_under_a_keeper(control: socket.socket) -> None:
    """Return in the fork. Once that ends or is stopped, this process ends all that is below it."""
    signals = {signal.SIGCHLD, signal.SIGTERM}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    adopt_orphans()
    if not os.fork():
        os.setpgrp()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    control.close()
    signal.sigwait(signals)
    _end_all_but(set())
    os._exit(0)


def _open_devices() -> set[str]:
    paths = map(os.path.realpath, glob.glob("/proc/self/fd/*"))
    return {path for path in paths if path.startswith("/dev/") and "random" not in path}


def _can_fork(devices_before: set[str]) -> bool:
    """A fork gets no threads, and shares any open device. macOS's own libraries start both."""
    if sys.platform != "linux" or _open_devices() - devices_before or children_of(os.getpid()):
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not (pid := os.fork()):  # OpenBLAS ends its threads at a fork, and restarts on demand
            os._exit(0)
    os.waitpid(pid, 0)
    return len([thread for thread in thread_ids() if not _is_ending(thread)]) == 1


def _is_ending(thread: int) -> bool:
    """One that has been joined is still listed for a moment."""
    stat = read(f"/proc/self/task/{thread}/stat").rpartition(")")[2].split()
    return not stat or bool(int(stat[6]) & 4)  # PF_EXITING


def _serve(control: socket.socket, forks: bool, ends_strays: bool) -> tuple[Fork, list[int]]:
    """It waits for no signal, or each pause of a worker would wake it during a rival's turn."""
    workers: set[int] = set()
    while True:
        request, fds = _next_request(control)
        if isinstance(request, Reap):
            pid, status = os.waitpid(request.pid, os.WNOHANG)
            workers.discard(pid)
            if pid and ends_strays:
                _end_all_but(workers)
            send(control.fileno(), Exited(os.waitstatus_to_exitcode(status) if pid else None))
            continue
        if not forks:
            send(control.fileno(), Forked(os.getpid()))
            return request, fds
        sys.stdout.flush()
        if not (pid := os.fork()):
            _vary()
            return request, fds
        with contextlib.suppress(OSError):  # here too, for the driver may signal its group at once
            os.setpgid(pid, pid)
        workers.add(pid)
        for fd in fds:
            os.close(fd)
        send(control.fileno(), Forked(pid))


def _next_request(control: socket.socket) -> tuple[Fork | Reap, list[int]]:
    try:
        line, fds, _, _ = socket.recv_fds(control, 1 << 16, _FDS)
    except OSError:
        line = b""
    if not line:
        os._exit(0)
    request = from_wire(line)
    assert isinstance(request, Fork | Reap)
    return request, fds


def _end_all_but(workers: set[int]) -> None:
    """A stray's own children come here in turn, once it has ended."""
    while strays := children_of(os.getpid()) - workers:
        for pid in strays:
            os.kill(pid, signal.SIGKILL)
        for pid in strays:
            os.waitpid(pid, 0)


def _vary() -> None:
    """What a fresh process draws anew: where its heap and mappings go on, and its seeds."""
    # By whole pages, as the system does. Places within a page are the same in every process.
    _pads.append(mmap.mmap(-1, random.randint(1, _MOST_PAD_PAGES) * mmap.PAGESIZE))
    ctypes.CDLL(None).malloc(random.randint(1, _MOST_PAD_PAGES) * mmap.PAGESIZE - _HEADER_BYTES)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _become_worker(request: Fork, fds: list[int]) -> None:
    requests, answers, output, _ = fds
    isolate(request.cores)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.close(output)
    os.environ.update(request.variables)
    os.environ[WORKER_VARIABLE] = f"{requests},{answers},{os.getppid()},{request.started_ns}"
