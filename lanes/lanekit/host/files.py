"""Reading /proc, /sys and cgroups without ever failing, and writing whole files."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

# The folder of lanekit and the built-in lanes. Paths in a plan or a bundle are relative to it.
ROOT = Path(__file__).resolve().parents[2]


def read(path: str | Path) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def field(text: str, name: str) -> str | None:
    """The value on the first `name: value` line."""
    for line in text.splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return None


def cgroup_folders(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """This process's cgroup and its ancestors, v1 or v2. A limit on any of them binds."""
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / folder


def cache_folder() -> Path:
    """Where built things are kept: the user's cache, or under /tmp if home is read-only."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "accy-versus")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    folder = Path(tempfile.gettempdir(), f"accy-versus-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        raise PermissionError(
            f"{folder} is someone else's; set XDG_CACHE_HOME to a folder of yours"
        )
    return folder


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Readers see the old file or the whole new one."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
