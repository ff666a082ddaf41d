"""A user's own assembly as a kernel."""

import ctypes
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lanekit.authoring.kernel import Job, Kernel
from lanekit.devices.routine import Routine
from lanekit.devices.tinygrad.launcher import TinygradLauncher
from lanekit.host.toolchain import c_compiler, cached, tool, with_includes, zig
from lanekit.model.digests import short_digest
from lanekit.model.errors import BuildError, Unsupported
from lanekit.model.lazy import Array

Sizes = Sequence[int] | Callable[..., Sequence[int]]

_CPUS = {"x86_64": "jmp", "arm64": "b"}  # each CPU's jump instruction
_INSTALL = "run: pip install ziglang"


def backends_for(target: str) -> tuple[str, ...]:
    """The tinygrad devices that can run code for `target`, the usual one first."""
    if target in _CPUS:
        return ("CPU",)
    if target == "ptx":
        return ("CUDA", "NV")
    if re.fullmatch(r"gfx[0-9a-f]+", target):
        return ("AMD",)
    raise ValueError(f"target is x86_64, arm64, ptx or an AMD name such as gfx1100, not {target!r}")


@dataclass(frozen=True)
class Assembly:
    """The keywords of `Lane.assembly`."""

    source: Path
    entry: str
    target: str
    order: Sequence[int]  # indices of the kind's operands, in the routine's order
    scalars: Sizes
    groups: Sizes
    group_size: Sizes
    takes: Callable[..., bool] | None
    layout: Mapping[str, Callable[[Array], Array]]
    math: str | None

    @property
    def usual_device(self) -> str:
        return backends_for(self.target)[0].lower()

    def kernel(self, job: Job) -> Kernel:
        if self.takes and not self.takes(*job.dims):
            raise Unsupported(f"{self.entry} does not take the size {'x'.join(map(str, job.dims))}")
        scalars, groups, group_size = (
            tuple(sizes(*job.dims) if callable(sizes) else sizes)
            for sizes in (self.scalars, self.groups, self.group_size)
        )
        if not self.source.is_file():
            raise BuildError(f"{self.source} does not exist")
        if not all(isinstance(scalar, int) for scalar in scalars):
            raise TypeError("scalars are integers; pass a float as its bits")
        device = job.device
        self._check_runs_on(device)
        launch: Callable[[Sequence[Any]], Callable[[], object]]
        if isinstance(device, TinygradLauncher):
            binary = self.assemble(device.architecture if device.backend == "NV" else None)
            launch = device.launcher(binary.read_bytes(), self.entry, scalars, groups, group_size)
        else:
            binary = self._shared_library()
            launch = partial(_native, ctypes.CDLL(str(binary)), self.entry, scalars)
        routine = Routine(
            self.entry,
            binary,
            lambda buffers: launch([buffers[i] for i in self.order]),
            self.source,
        )
        return Kernel(routine, name=self.entry, math=self.math, layout=self.layout, out=True)

    def digest(self) -> str:
        files = with_includes([self.source]) if self.source.is_file() else []
        return short_digest(b"".join(path.read_bytes() for path in files))

    def _check_runs_on(self, device: Any) -> None:
        backend = device.backend if isinstance(device, TinygradLauncher) else "CPU"
        if backend not in backends_for(self.target):
            raise Unsupported(f"{self.target} code needs --device {self.usual_device}")
        processor = platform.machine().replace("aarch64", "arm64")
        here = processor if backend == "CPU" else device.architecture
        if self.target not in (here, "ptx"):
            raise Unsupported(f"the code is for {self.target}, and this device is {here}")

    def _shared_library(self) -> Path:
        compiler = c_compiler()

        def build(target: Path) -> None:
            quiet = ["-Wl,-z,noexecstack"] if platform.system() == "Linux" else []
            compiler.run("-shared", "-I", self.source.parent, *quiet, self.source, "-o", target)

        return cached("user.so", [self.source], compiler.version, build)

    def assemble(self, cubin_for: str | None = None) -> Path:
        """What tinygrad's runtime loads: an ELF object, PTX text, or for NV a cubin."""
        if self.target == "ptx":
            return self._ptx(cubin_for)
        # Prefer Zig's clang, since the system's may be too old to know the GPU.
        clang = zig("clang") or tool("clang")
        if clang is None:
            raise Unsupported(f"assembling for {self.target} needs clang; {_INSTALL}")

        def build(target: Path) -> None:
            source = self.source
            flags = ["--target=amdgcn-amd-amdhsa", f"-mcpu={self.target}"]
            if self.target in _CPUS:  # tinygrad enters CPU code at its first byte
                flags = [f"--target={self.target}-none-unknown-elf"]
                source = target.with_name(f"entry{source.suffix}")
                include = "#include" if source.suffix == ".S" else ".include"
                source.write_text(
                    f'.text\n{_CPUS[self.target]} {self.entry}\n{include} "{self.source}"\n'
                )
            clang.run(*flags, "-I", self.source.parent, "-c", source, "-o", target)

        return cached("user.o", [self.source], (clang.version, self.target, self.entry), build)

    def _ptx(self, cubin_for: str | None) -> Path:
        ptxas = tool("ptxas")
        if ptxas is None:
            if cubin_for:
                raise Unsupported(
                    "tinygrad's NV device needs ptxas; install it, or use --device cuda"
                )
            return self.source
        # The driver takes the text, but only ptxas says which line is wrong.
        written = re.search(
            r"^\s*\.target\s+(\w+)", self.source.read_text(errors="replace"), re.MULTILINE
        )
        arch = cubin_for or (written[1] if written else "sm_80")
        cubin = cached(
            "user.cubin",
            [self.source],
            (ptxas.version, arch),
            lambda to: ptxas.run(f"-arch={arch}", self.source, "-o", to),
        )
        return cubin if cubin_for else self.source


def _native(
    library: ctypes.CDLL, entry: str, scalars: Sequence[int], buffers: Sequence[Array]
) -> Callable[[], object]:
    try:
        function = library[entry]
    except AttributeError:
        raise BuildError(f"there is no global symbol {entry}; add `.globl {entry}`") from None
    function.restype = None
    pointers = (ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers)
    return partial(function, *pointers, *map(ctypes.c_int64, scalars))
