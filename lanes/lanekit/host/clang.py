"""Finding a clang, on a machine that may have neither clang nor root."""

import importlib.util
import shlex
import shutil
from pathlib import Path

from lanekit.host.files import cache_folder, write_atomically
from lanekit.host.programs import output_of
from lanekit.model.digests import short_digest

INSTALL_CLANG = "install clang, or without root: pip install ziglang"


def find_clang(preferred: str | None = None) -> tuple[str, str] | None:
    """(program, version line) of `preferred` if it is a clang, else the system's, else Zig's."""
    for name in (preferred, shutil.which("clang"), "zig"):
        program = _zig_clang() if name == "zig" else name
        if program and "clang" in (version := output_of(program, "--version") or ""):
            return program, version.partition("\n")[0].partition(" (")[0]
    return None


def _zig_clang() -> str | None:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        return None
    # Callers want one program name, and `zig cc` rewrites the target, so wrap `zig clang`.
    script = f'#!/bin/sh\nexec {shlex.quote(str(Path(spec.origin).with_name("zig")))} clang "$@"\n'
    path = cache_folder() / f"zig-clang-{short_digest(script)}"
    if not path.exists():
        write_atomically(path, script.encode(), 0o755)
    return str(path)
