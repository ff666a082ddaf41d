"""ttnn tensors on a Tenstorrent Blackhole or Wormhole card."""

import contextlib
import copy
import os
import re
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lanekit.devices.base import Device, DeviceInfo
from lanekit.devices.ttnn.options import add_options, default_fidelity, tier_of
from lanekit.devices.ttnn.timer import program_time_ns
from lanekit.host.files import cache_folder, read
from lanekit.host.source import folder_commit
from lanekit.model.dtypes import decode, encode
from lanekit.model.errors import Unavailable, Unsupported, WrongResult
from lanekit.model.lazy import Array, deferred, np

ttnn = deferred("ttnn")

_NATIVE_STORAGE = {"f32": "float32", "bf16": "bfloat16"}
_NOT_SILICON = ("TT_METAL_MOCK_CLUSTER_DESC_PATH", "TT_METAL_SIMULATOR", "TT_METAL_EMULE_MODE")


def reason_of(error: BaseException) -> str:
    """ttnn's own sentence, without the C++ backtrace that follows it."""
    head, _, info = str(error).partition("backtrace:")[0].partition("info:")
    return " ".join((info or head).split())[:400]


class TtnnDevice(Device):
    requires = ("ttnn",)
    install = (
        "make setup-ttnn (or, in Python 3.12: pip install ttnn). "
        "It also needs the compiler from github.com/tenstorrent/sfpi"
    )
    venv = ".venv-ttnn"
    exclusive = True
    asynchronous = True

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        add_options(parser)

    @classmethod
    def default_timeout_s(cls, options: Namespace) -> float:
        return 300.0  # a first call compiles a kernel for each core

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        if options.device.lower() not in ("auto", "tt", "ttnn"):
            raise Unavailable(
                f"ttnn has no device {options.device!r}; choose a card with --device-id"
            )
        os.environ.setdefault("TT_METAL_LOGS_PATH", str(cache_folder() / "ttnn"))  # not ./generated
        os.environ.setdefault("TT_LOGGER_LEVEL", "warn")
        self._trace, self._dtype = None, "f32"
        self._uploaded: str | None = None  # the dtype of this workload's tensors so far
        self.lossy = options.storage != "native"
        self.row_major = False  # a set-up may choose this for its workload
        self.card = _open(options)
        try:
            self._configure(options)
        except BaseException:
            ttnn.close_device(self.card)
            raise

    def _configure(self, options: Namespace) -> None:
        architecture = self.card.arch().name.lower()
        # Store it in the options, where the lane's set-ups read it.
        options.fidelity = options.fidelity or default_fidelity(architecture, options.fp32_acc)
        self._options = copy.copy(options)  # a set-up may change the original
        self.card.enable_program_cache()
        self.memory = (
            ttnn.L1_MEMORY_CONFIG if options.placement == "l1" else ttnn.DRAM_MEMORY_CONFIG
        )
        self.compute = ttnn.WormholeComputeKernelConfig(  # for Blackhole too
            math_fidelity=getattr(ttnn.MathFidelity, options.fidelity),
            math_approx_mode=options.approx,
            fp32_dest_acc_en=options.fp32_acc,
            packer_l1_acc=options.packer_l1_acc,
        )
        self.has_timer = ttnn.device.IsProgramRealtimeProfilerActive()
        grid = self.card.core_grid
        simulated = any(os.environ.get(name) for name in _NOT_SILICON)
        visible = os.environ.get("TT_VISIBLE_DEVICES")
        name = f"Tenstorrent {architecture.capitalize()}"
        self.info = DeviceInfo(
            name=f"{name} (simulated)" if simulated else name,
            type="tt",
            driver=read("/sys/module/tenstorrent/version") or None,
            detail=f"{grid.x}x{grid.y} cores, {options.mode}, {options.fidelity}",
            versions={"tt_metal_commit": _commit() or "unknown"},
            settings={"architecture": architecture, "core_grid": f"{grid.x}x{grid.y}"},
            simulated=simulated,
            identity=f"card {options.device_id}" + (f" of {visible}" if visible else ""),
        )

    def tier(self, *, matrix: bool, approximates: bool, at_best: str = "f32") -> str:
        """The math tier of a kernel that may use the matrix unit or approximate functions."""
        return tier_of(self._options, matrix, approximates, at_best)

    def storage(self, dtype: str) -> Any:
        return getattr(ttnn, self._options.storage if self.lossy else _NATIVE_STORAGE[dtype])

    def tensor(self, values: Array, dtype: Any) -> Any:
        """Float32 `values` as a host tensor."""
        layout = ttnn.ROW_MAJOR_LAYOUT if self.row_major else ttnn.TILE_LAYOUT
        with _unsupported_if_rejected():
            return ttnn.Tensor(np.ascontiguousarray(values, np.float32), dtype, layout=layout)

    def upload(self, host: Array, dtype: str) -> Any:
        if dtype not in _NATIVE_STORAGE or self._uploaded not in (None, dtype):
            raise Unsupported("on ttnn, a workload's tensors must all be f32, or all bf16")
        self._dtype = self._uploaded = dtype
        with _unsupported_if_rejected():
            return self.tensor(decode(host, dtype), self.storage(dtype)).to(self.card, self.memory)

    def refill(self, buffer: Any, host: Array) -> Any:
        values = decode(host, self._dtype).reshape(tuple(buffer.shape))
        if self.lossy:  # block floats have no NaN
            values = np.nan_to_num(values, nan=2.0**100)
        ttnn.copy_host_to_device_tensor(
            ttnn.Tensor(values, buffer.dtype, layout=buffer.layout), buffer
        )
        return buffer

    def download(self, buffer: Any) -> Array:
        if buffer.dtype != self.storage(self._dtype):
            raise WrongResult(
                f"the output's dtype is {buffer.dtype}, expected {self.storage(self._dtype)}"
            )
        return self._values(buffer.cpu(), self._dtype)

    def quantised(self, host: Array, dtype: str) -> Array:
        return self._values(self.tensor(decode(host, dtype), self.storage(dtype)), dtype)

    def _values(self, on_host: Any, dtype: str) -> Array:
        return encode(np.array(ttnn.to_dtype(on_host, ttnn.float32).to_numpy()), dtype)

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        with _unsupported_if_rejected():  # ttnn checks its arguments on the first call
            eager = function(*arguments)
        if self._options.mode == "eager":
            return function
        if self.info.simulated:
            raise Unsupported("a simulated chip cannot capture a trace")
        if eager is None or isinstance(eager, tuple | list | dict):
            raise Unsupported("a trace needs a kernel that returns one tensor; use --mode eager")
        expected = self.download(eager)
        del eager
        output = self._capture(function, arguments)

        def replay(*_: Any) -> Any:
            ttnn.execute_trace(self.card, self._trace, cq_id=0, blocking=False)
            return output

        self.refill(output, encode(np.full(expected.shape, np.nan), self._dtype))
        replay()
        self.synchronize()
        if self.download(output).tobytes() != expected.tobytes():
            raise WrongResult("trace replay does not give the eager result bit for bit")
        return replay

    def _capture(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        try:
            trace = ttnn.begin_trace_capture(self.card, cq_id=0)
            try:
                output = function(*arguments)
            finally:
                ttnn.end_trace_capture(self.card, trace, cq_id=0)
        except RuntimeError as error:
            if needed := re.search(r"trace buffers of size (\d+)", reason := reason_of(error)):
                reason = (
                    f"the trace region is too small; use --trace-region-size {needed[1]} or more"
                )
            raise RuntimeError(reason) from None
        self._trace = trace
        return output

    def synchronize(self) -> None:
        ttnn.synchronize_device(self.card)

    def device_time_ns(self, call: Callable[[], object]) -> int | None:
        return program_time_ns(call, self.synchronize)

    def address(self, buffer: Any) -> int | None:
        return int(buffer.buffer_address())

    def release(self) -> None:
        self.synchronize()
        if self._trace is not None:
            ttnn.release_trace(self.card, self._trace)
        self._trace, self.row_major, self._uploaded = None, False, None

    def close(self) -> None:
        try:
            self.release()
        finally:
            ttnn.close_device(self.card)


@contextlib.contextmanager
def _unsupported_if_rejected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not re.match(r"TT_(FATAL|THROW)", str(error)):
            raise
        raise Unsupported(f"ttnn: {reason_of(error)}") from None


def _open(options: Namespace) -> Any:
    """Import ttnn and open the card, hiding the pages of C++ output that a failure prints."""
    saved = {fd: os.dup(fd) for fd in (1, 2)}
    try:
        with tempfile.TemporaryFile() as sink:
            for fd in saved:
                os.dup2(sink.fileno(), fd)
        return ttnn.open_device(
            device_id=options.device_id,
            l1_small_size=options.l1_small_size,
            trace_region_size=options.trace_region_size,
            num_command_queues=options.command_queues,
        )
    except (RuntimeError, IndexError, ValueError) as error:
        reason = reason_of(error)
        remedy = "Check with tt-smi that it is there and that no other process has it"
        if "sfpi" in reason.lower():
            remedy = _how_to_install_sfpi()
        raise Unavailable(
            f"cannot open Tenstorrent card {options.device_id} ({reason}). {remedy}"
        ) from None
    finally:
        for fd, original in saved.items():
            os.dup2(original, fd)
            os.close(original)


def _how_to_install_sfpi() -> str:
    pinned = read(Path(sys.modules["ttnn"].__path__[0], "tt_metal/sfpi-version"))
    version = re.search(r"sfpi_version='(.+)'", pinned)
    return (
        f"ttnn compiles its kernels with SFPI, which pip does not install. Install "
        f"{f'version {version[1]}' if version else 'it'} from github.com/tenstorrent/sfpi/releases"
    )


def _commit() -> str | None:
    """The commit of a source build. For a wheel, the release tag v<version> names it."""
    home = os.environ.get("TT_METAL_HOME")
    return folder_commit(Path(home)) if home and Path(home, ".git").exists() else None
