"""A made-up `torch.cuda` on a simulated clock. Tensors stay on the host, and say they are on it.

A launch costs the host 400 µs, and more once CUPTI is attached. A kernel takes 10 µs, or 30 if its
first operand is not in L2. FAKE_TORCH plants a fault, and each start is a line in FAKE_TORCH_LOG.
It has FAKE_MEMORY bytes, and after any work in float64 a process's allocator caches FAKE_CACHED.
With FAKE_OPEN, tensors can be put on it without a call of `set_device`.
With FAKE_DRIVER, there is a libcuda that can make every stream wait for an event.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import time
import warnings
import weakref
from pathlib import Path
from types import SimpleNamespace

LAUNCH_NS, WARM_NS, COLD_NS, EVENT_NS, L2_BYTES = 400_000, 10_000, 30_000, 500, 4 << 20
FAULT = os.environ.get("FAKE_TORCH")
OLD_DRIVER = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)."
)
FIRST_KERNEL_ERRORS = {
    "busy": "CUDA error: CUDA-capable device(s) is/are busy or unavailable\nFor debugging, ...",
    "no code": "CUDA error: no kernel image is available for execution on the device",
}


class Allocator:
    """Each process's cache is a file beside the log, so that the others can see it."""

    def __init__(self):
        self.total, self.cached = int(os.environ.get("FAKE_MEMORY", 1 << 40)), 0
        self.folder = Path(os.environ.get("FAKE_TORCH_LOG", "")).parent

    def cache(self, size):
        if size != self.cached:
            self.cached = size
            (self.folder / f"cached-{os.getpid()}").write_text(str(size))

    def free_and_total(self, device=None):
        files = {file: file.name.partition("-")[2] for file in self.folder.glob("cached-*")}
        alive = (file for file, pid in files.items() if Path("/proc", pid).exists())
        return self.total - sum(int(file.read_text() or 0) for file in alive), self.total


class Stream:
    def __init__(self, gpu):
        self.gpu, self.ready_ns = gpu, 0

    def wait_stream(self, other):
        self.ready_ns = max(self.ready_ns, other.ready_ns)

    def __enter__(self):
        self.outer, self.gpu.stream = self.gpu.stream, self

    def __exit__(self, *error):
        self.gpu.stream = self.outer


class Gpu:
    def __init__(self):
        self.host_ns = self.held_ns = self.idle_ns = 0
        self.stream, self.events = Stream(self), []
        self.cached = set()
        self.captured = None  # the steps of the graph that is being captured
        self.profiled = None  # kernels' names and times, while the profiler is on
        self.was_profiled = self.is_open = False
        self.allocator, self.history = Allocator(), History()

    def enqueue(self, ns):
        self.stream.ready_ns = max(self.stream.ready_ns, self.host_ns, self.held_ns) + ns
        self.idle_ns = max(self.idle_ns, self.stream.ready_ns)
        return self.stream.ready_ns

    def run(self, name, operand):
        if str(operand.dtype) == "torch.float64":
            self.allocator.cache(int(os.environ.get("FAKE_CACHED", 0)))
        storage = operand.untyped_storage()
        ns = WARM_NS if storage.data_ptr() in self.cached else COLD_NS
        if storage.nbytes() > L2_BYTES:
            self.cached.clear()
        else:
            self.cached.add(storage.data_ptr())
        self.enqueue(ns + WARM_NS * self.was_profiled)
        if self.profiled is not None:
            self.profiled.append((name, ns))

    def synchronize(self, device=None):
        assert self.captured is None, "operation not permitted when stream is capturing"
        if (aside_ns := self.idle_ns - max(self.host_ns, self.stream.ready_ns)) > 0:
            time.sleep(aside_ns / 1e9)  # for lanes, which read the real clock
        self.host_ns = max(self.host_ns, self.idle_ns)

    def event(self, enable_timing=False):
        event = SimpleNamespace(cuda_event=len(self.events) + 1)
        self.events.append(event)
        event.synchronize = lambda: setattr(self, "host_ns", max(self.host_ns, event.at))
        event.record = lambda: setattr(event, "at", self.enqueue(EVENT_NS))
        event.query = lambda: event.at <= self.host_ns
        event.elapsed_time = lambda end: (end.at - event.at) / 1e6
        return event


class History:
    """The allocator's record of the tensors that operators make."""

    def __init__(self):
        self.live, self.steps = {}, None

    def need_blas_workspace(self, stream, is_backward):
        """Each thread has one for each stream, and a backward pass has a thread of its own."""
        if (stream, is_backward) not in self.live:
            self.live[stream, is_backward] = 32 << 20
            self._record("alloc", 32 << 20)

    def note(self, storage):
        if id(storage) not in self.live:
            self.live[id(storage)] = storage.nbytes()
            self._record("alloc", storage.nbytes())
            weakref.finalize(storage, self._free, id(storage))

    def _free(self, key):
        size = self.live.pop(key)
        self._record("free_requested", size)
        self._record("free_completed", size)

    def _record(self, action, size):
        if self.steps is not None:
            self.steps.append({"action": action, "size": size})

    def install(self, torch):
        def record(enabled="all", context="all", stacks="all"):
            self.steps = [] if enabled else None

        torch.cuda.memory._record_memory_history = record
        torch.cuda.memory._snapshot = lambda: {"device_traces": [list(self.steps or ())]}
        torch._C._cuda_isHistoryEnabled = lambda: self.steps is not None
        torch.cuda.get_allocator_backend = lambda: "native"
        torch.cuda.memory_stats = lambda _: {"requested_bytes.all.current": sum(self.live.values())}


def install(torch):
    if path := os.environ.get("FAKE_TORCH_LOG"):
        with open(path, "a") as file:
            print("start", file=file)
    gpu = Gpu()
    torch.version.cuda = "13.0"
    vars(torch.cuda).update(
        is_available=_is_available,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: _open(torch, gpu),
        get_device_name=lambda device=None: "Made-up GPU",
        get_device_capability=lambda device=None: (9, 0),
        get_device_properties=lambda device: SimpleNamespace(L2_cache_size=L2_BYTES),
        mem_get_info=gpu.allocator.free_and_total,
        memory_reserved=lambda device: gpu.allocator.cached,
        empty_cache=lambda: gpu.allocator.cache(0),
        synchronize=gpu.synchronize,
        _sleep=gpu.enqueue,
        Event=gpu.event,
        **dict.fromkeys(("memory_allocated", "max_memory_allocated"), lambda device: 0),
        _lazy_init=lambda: None,
        **_graphs(torch, gpu),
    )
    gpu.history.install(torch)
    if os.environ.get("FAKE_DRIVER"):
        _install_driver(gpu)
    if FAULT == "cudnn":
        torch.backends.cudnn.m.version = _mismatched_cudnn
    if FAULT == "2.4":
        torch.__version__ = type(torch.__version__)("2.4.1")
    torch.compile = lambda function, **_: function
    torch.autograd.profiler.profile = _profiler(torch.autograd.profiler.profile, gpu)
    if os.environ.get("FAKE_OPEN"):
        torch.Tensor.cuda = lambda tensor, device=None: tensor.clone()
        torch.cuda.is_initialized = lambda: True
        _open(torch, gpu)


def _install_driver(gpu):
    def current(context):
        context._obj.value = 1

    def wait(context, event):
        gpu.held_ns = gpu.events[event.value - 1].at

    driver = SimpleNamespace(cuInit=lambda flags: 100, cuCtxGetCurrent=current, cuCtxWaitEvent=wait)
    load = ctypes.CDLL

    class Library(load):
        def __new__(cls, name, *rest, **keywords):
            return driver if name == "libcuda.so.1" else load(name, *rest, **keywords)

    ctypes.CDLL = Library


def _is_available():
    if FAULT == "old driver":
        warnings.warn(OLD_DRIVER, stacklevel=1)
    return FAULT != "old driver"


def _mismatched_cudnn():
    raise RuntimeError("cuDNN version incompatibility: a made-up one")


def _open(torch, gpu):
    if gpu.is_open:
        return
    if FAULT in FIRST_KERNEL_ERRORS:
        raise RuntimeError(FIRST_KERNEL_ERRORS[FAULT])
    if lock := os.environ.get("FAKE_EXCLUSIVE"):
        try:
            fcntl.flock(os.open(lock, os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise RuntimeError(FIRST_KERNEL_ERRORS["busy"]) from None

    def on_host(value):
        is_place = isinstance(value, str | torch.device) and str(value).startswith("cuda")
        return "cpu" if is_place else value

    class Places(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function == torch.Tensor.device.__get__:
                return torch.device("cuda", 0)
            if function is torch.device:
                return function(*args, **(kwargs or {}))
            if function.__name__ in ("cpu", "item") or any(
                v == "cpu" for v in args if type(v) is str
            ):
                gpu.synchronize()
            return function(
                *map(on_host, args), **{k: on_host(v) for k, v in (kwargs or {}).items()}
            )

    class Kernels(torch.utils._python_dispatch.TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False  # or the first operator would import it

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            if operator.__name__ in ("mm.default", "addmm.default"):
                is_backward = torch._C._current_graph_task_id() >= 0
                gpu.history.need_blas_workspace(gpu.stream, is_backward)
            if not any(returned.alias_info for returned in operator._schema.returns):
                for tensor in filter(torch.is_tensor, torch.utils._pytree.tree_leaves(result)):
                    gpu.history.note(tensor.untyped_storage())
            if args and torch.is_tensor(args[0]) and not operator.is_view:
                gpu.host_ns += LAUNCH_NS
                gpu.run(operator.__name__, args[0])
                if gpu.captured is not None:
                    gpu.captured.append((operator, args, kwargs or {}, result))
            return result

    Places().__enter__()
    Kernels().__enter__()
    gpu.is_open = True


def _graphs(torch, gpu):
    class CUDAGraph:
        def replay(self):
            gpu.host_ns += LAUNCH_NS
            leaves = torch.utils._pytree.tree_leaves
            with torch._C._DisableTorchDispatch(), torch.no_grad():
                for operator, args, kwargs, result in self.steps:
                    gpu.run(operator.__name__, args[0])
                    for kept, new in zip(leaves(result), leaves(operator(*args, **kwargs))):
                        kept.copy_(new)

    @contextlib.contextmanager
    def graph(own):
        own.steps = gpu.captured = []
        try:
            yield
        finally:
            gpu.captured = None

    return {
        "CUDAGraph": CUDAGraph,
        "graph": graph,
        "stream": lambda stream: stream,
        "Stream": lambda: Stream(gpu),
        "current_stream": lambda: gpu.stream,
    }


def _profiler(real, gpu):
    class Profile(real):
        def __init__(self, use_device=None, **settings):
            super().__init__(**settings)
            self.kernels = [] if use_device == "cuda" else None

        def __enter__(self):
            gpu.profiled = self.kernels
            return super().__enter__()

        def __exit__(self, *error):
            gpu.profiled, gpu.was_profiled = None, gpu.was_profiled or self.kernels is not None
            return super().__exit__(*error)

        def export_chrome_trace(self, path):
            super().export_chrome_trace(path)
            events = json.loads(Path(path).read_text())["traceEvents"]
            at_us = next(event["ts"] for event in events if event["name"] == "versus call")
            for name, ns in self.kernels or ():
                events.append(
                    {"ph": "X", "cat": "kernel", "name": name, "ts": at_us, "dur": ns / 1000}
                )
                at_us += ns / 1000
            Path(path).write_text(json.dumps({"traceEvents": events}))

    return Profile
