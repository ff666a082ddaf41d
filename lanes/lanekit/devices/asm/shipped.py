"""The kernels in kernels/, built on first use and called through one C structure."""

import ctypes
import platform
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lanekit.devices.asm.device import NativeDevice
from lanekit.devices.ceilings import best_seconds, streaming_elements
from lanekit.devices.routine import Routine
from lanekit.host.cpu import inner_cache_bytes, last_level_cache
from lanekit.host.toolchain import Tool, c_compiler, cached
from lanekit.model.errors import BuildError, Unavailable, Unsupported
from lanekit.model.lazy import Array, np

FOLDER = Path(__file__).with_name("kernels")
_FLAGS = ("-O3", "-fPIC", "-fvisibility=hidden", "-pthread", f"-I{FOLDER}")


class _Call(ctypes.Structure):
    """`struct call` of kernels.h."""

    _fields_ = (
        ("inputs", ctypes.c_void_p * 3),
        ("out", ctypes.c_void_p),
        ("dims", ctypes.c_long * 3),
        ("constants", ctypes.c_float * 4),
    )


def build(compiler: Tool, machine: str, target: Path, *link: str | Path) -> None:
    """Build the kernels for `machine` into `target`. `link` holds the linker's arguments."""
    if machine == "x86_64":
        units = [
            (path, flags)
            for path in sorted(FOLDER.glob("x86_64_*.S"))
            for flags in (["-DAVX512"], [])
        ]
    else:
        units = [(FOLDER / "arm64_gemm.S", [])]
    objects = [target.with_name(f"{index}.o") for index in range(len(units))]
    for (source, flags), object_file in zip(units, objects):
        compiler.run(f"-I{FOLDER}", *flags, "-c", source, "-o", object_file)
    compiler.run(*_FLAGS, *sorted(FOLDER.glob("*.c")), *objects, *link, "-lm", "-o", target)


class ShippedDevice(NativeDevice):
    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--isa",
            choices=("auto", "avx512", "avx2", "neon"),
            default="auto",
            help="the instruction set (default: the widest that this CPU has)",
        )

    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        machine, compiler = platform.machine().lower().replace("amd64", "x86_64"), c_compiler()
        if machine not in ("x86_64", "arm64", "aarch64"):
            raise Unavailable(f"the kernels are for x86-64 and Arm64, not {machine}")
        sources, recipe = sorted(FOLDER.iterdir()), (compiler.version, machine, _FLAGS[:-1])
        try:
            self._path = cached(
                "kernels.so", sources, recipe, lambda to: build(compiler, machine, to, "-shared")
            )
        except BuildError as error:
            raise Unavailable(
                f"{compiler.command[0]} cannot build the kernels ({error}); set CC to gcc or clang"
            ) from None
        self._library = ctypes.CDLL(str(self._path))
        self._library.versus_open.restype = ctypes.c_char_p
        self._library.versus_peak.restype = ctypes.c_long
        sizes = map(ctypes.c_long, (options.threads, *inner_cache_bytes(), last_level_cache()[1]))
        if not (isa := self._library.versus_open(options.isa.encode(), *sizes)):
            wanted = "AVX2 with FMA" if options.isa == "auto" else f"{options.isa}; use --isa auto"
            raise Unavailable(f"this CPU cannot run {wanted}")
        self._isa = isa.decode()
        self.info = replace(
            self.info,
            threads=options.threads,
            detail=self._isa,
            versions={"cc": compiler.version.partition("\n")[0], "kernels": self._path.name[:12]},
            settings={"isa": self._isa},
        )

    def routine(
        self, kind: str, dtype: str, dims: Sequence[int], constants: Sequence[float] = ()
    ) -> Routine:
        """`versus_KIND_DTYPE`, as the function of a Kernel with `out=True`. It has a `name`."""
        if self._isa == "neon" and kind != "matmul":
            raise Unsupported("on Arm there is only a matmul")
        name = f"{kind}_{dtype}"
        return Routine(
            f"{name}_{self._isa}", self._path, partial(self._bind, name, dims, constants)
        )

    def _bind(
        self, name: str, dims: Sequence[int], constants: Sequence[float], buffers: Sequence[Array]
    ) -> Callable[[], object]:
        *inputs, out = (buffer.ctypes.data for buffer in buffers)
        function = self._library[f"versus_{name}"]
        function.restype = None
        return partial(
            function, ctypes.byref(_Call(tuple(inputs), out, tuple(dims), tuple(constants)))
        )

    def ceilings(self) -> dict[str, object]:
        count = 2 * streaming_elements(self)  # a read has one buffer, so it must be twice as large
        x, out = (self.upload(np.ones(count, np.float32), "f32") for _ in range(2))
        moves: list[tuple[int, Callable[[], object]]] = [(8 * count, lambda: np.copyto(out, x))]
        if self._isa != "neon":  # there are no streaming kernels for Arm
            copy, read = (self._bind(f"{n}_f32", [count], (), [x, out]) for n in ("copy", "reduce"))
            moves = [(8 * count, copy), (4 * count, read)]
        peak, flops_per_s, bytes_per_s = self._library.versus_peak, 0.0, 0.0
        for _ in range(3):  # repeat over time, since a shared machine has slow periods
            flops_per_s = max(flops_per_s, peak() / best_seconds(peak))
            bytes_per_s = max(bytes_per_s, *(size / best_seconds(move) for size, move in moves))
        exact = self._isa != "neon"
        return {"flops_per_s": flops_per_s, "bytes_per_s": bytes_per_s, "lower_bound": not exact}
