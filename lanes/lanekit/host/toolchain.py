"""Finding compilers, and building into a cache that is keyed by the sources and the compiler."""

import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lanekit.host.files import cache_folder, write_atomically
from lanekit.host.programs import output_of
from lanekit.model.digests import short_digest
from lanekit.model.errors import BuildError, Unavailable

SOURCE_SUFFIXES = (".s", ".S", ".asm", ".ptx", ".c", ".h", ".cpp", ".cu", ".cl", ".inc")
_INCLUDE = re.compile(rb'^\s*[#.]\s*(?:include|incbin)\s+"([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class Tool:
    command: tuple[str, ...]
    version: str

    def run(self, *arguments: str | Path) -> None:
        done = subprocess.run(
            [*self.command, *arguments], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if "error" in line.lower()]
            raise BuildError("; ".join(lines[:3]) or done.stderr.strip()[-500:])


def tool(*command: str) -> Tool | None:
    version = output_of(*command, "--version") if shutil.which(command[0]) else None
    return Tool(command, version) if version else None


def _zig_program() -> str | None:
    spec = importlib.util.find_spec("ziglang")
    return str(Path(spec.origin).with_name("zig")) if spec and spec.origin else None


def zig(subcommand: str) -> Tool | None:
    return tool(program, subcommand) if (program := _zig_program()) else None


def find_clang(preferred: str | None = None) -> tuple[str, str] | None:
    """(program, version line) of `preferred` if it is a clang, else the system's, else Zig's."""
    for name in (preferred, shutil.which("clang"), "zig"):
        program = _zig_clang() if name == "zig" else name
        if program and "clang" in (version := output_of(program, "--version") or ""):
            return program, version.partition("\n")[0].partition(" (")[0]
    return None


def _zig_clang() -> str | None:
    if (program := _zig_program()) is None:
        return None
    # Callers want one program name, and `zig cc` rewrites the target, so wrap `zig clang`.
    script = f'#!/bin/sh\nexec {shlex.quote(program)} clang "$@"\n'
    path = cache_folder() / f"zig-clang-{short_digest(script)}"
    if not path.exists():
        write_atomically(path, script.encode(), 0o755)
    return str(path)


@cache
def c_compiler() -> Tool:
    named = (shlex.split(name) for name in (os.environ.get("CC"), "cc", "gcc", "clang") if name)
    found = next(filter(None, (tool(*words) for words in named)), None) or zig("cc")
    if found is None:
        raise Unavailable(
            "there is no C compiler. Install gcc or clang, or run: pip install ziglang"
        )
    return found


def with_includes(sources: Iterable[Path]) -> list[Path]:
    found = list(sources)
    for path in found:  # which grows as it goes
        included = (path.parent / os.fsdecode(name) for name in _INCLUDE.findall(path.read_bytes()))
        found += [
            other
            for other in dict.fromkeys(p.resolve() for p in included)
            if other.is_file() and other not in found
        ]
    return found


def cached(
    name: str, sources: Sequence[Path], recipe: object, build: Callable[[Path], None]
) -> Path:
    """Call `build(path)` unless its result is there. Processes may race; one rename wins."""
    digest = hashlib.sha256(repr(recipe).encode())
    for path in with_includes(sources):
        digest.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
    target = cache_folder() / f"{digest.hexdigest()[:20]}-{name}"
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            build(Path(folder, name))
            os.replace(Path(folder, name), target)
    return target
