"""The user's own code that a process has loaded, as digests by name. Two edits are two builds."""

import contextlib
import gc
import os
import re
import shutil
import sys
import sysconfig
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import FunctionType

from lanekit.host.files import read
from lanekit.host.source import INSTALLED, attribute_of, versions_of
from lanekit.host.toolchain import SOURCE_SUFFIXES, with_includes
from lanekit.model.digests import short_digest
from lanekit.model.rows import Digests

_LARGEST_READ = 16 << 20  # a larger file goes by its size and time
_UNSETTLED = "written while loading"
_SUFFIXES = (*SOURCE_SUFFIXES, ".py")
_NAMED_SOURCE = re.compile(r"""["']([\w./-]{1,200}\.\w{1,3})["']""")
_CACHES = ("/torchinductor_", "/.triton/", "/.cache/accy-versus/")  # named by their content


def digest_of(path: Path) -> str:
    status = path.stat()
    large = status.st_size > _LARGEST_READ
    content = f"{status.st_size} {status.st_mtime_ns}".encode() if large else path.read_bytes()
    return short_digest(content)


def program_digests(command: Sequence[str]) -> Digests:
    """Of a foreign producer, only the program and the scripts on its command line can be seen."""
    scripts = [word for word in command[1:] if word.endswith((".py", ".sh"))]
    found = {}
    for path in map(Path, [shutil.which(command[0]) or command[0], *scripts]):
        with contextlib.suppress(OSError):
            found[path.name] = digest_of(path)
    return found


class LoadedCode:
    """Each method returns only what is new since its last call, so call it soon after a load.

    It polls, because an audit hook would slow the timed calls.
    """

    def __init__(self, script: Path, started_ns: int) -> None:
        self._script, self._started_ns, self._looked_ns = script, started_ns, started_ns
        self._seen = {str(script)}
        self._named = _sources_among(word.rpartition("=")[2] for word in sys.argv[1:])
        self._packages = _packages_built_here()
        self._versioned = {"lanekit", *self._packages}
        prefixes = ("", "/usr", sys.prefix, sys.base_prefix)
        self._libraries = (
            f"{Path(__file__).resolve().parents[1]}/",
            f"{sysconfig.get_path('stdlib')}/",
            *(f"{prefix}/{folder}/" for prefix in prefixes for folder in ("lib", "lib64")),
            os.path.realpath(sys.executable),
        )

    def modules(self) -> Digests:
        found: Digests = {}
        roots = self._roots()
        starting = self._looked_ns == self._started_ns
        since_ns, self._looked_ns = self._looked_ns, time.time_ns()
        new = [Path(file).resolve() for file in sorted(_python_files()) if self._is_new(file)]
        for path in [self._script, *new] if starting else new:
            name = _name(path, roots)
            with contextlib.suppress(OSError):
                if path.stat().st_ctime_ns <= since_ns:
                    found[name] = digest_of(path)
                elif starting and path.suffix == ".py" and not os.path.isabs(name):
                    # It may have been edited after its import. Later, the lane has generated it.
                    found[name] = _UNSETTLED
                if path.suffix == ".py":
                    self._named += _sources_named_in(path, self._script.parent)
        for name in sys.modules.keys() & self._packages.keys():
            found[name] = self._packages.pop(name)
        return found

    def others(self) -> Digests:
        """Native libraries, and the kernel sources that the modules name."""
        named, self._named = self._named, []
        found, roots = {}, self._roots()
        for path in [*named, *map(Path, filter(self._is_new, _mapped_code()))]:
            with contextlib.suppress(OSError):
                # What the lane generates may differ every time, and follows from its sources.
                if path.stat().st_ctime_ns <= self._started_ns:
                    found[_name(path, roots)] = digest_of(path)
        return found

    def versions(self, described: Iterable[str]) -> Digests:
        """Of the installed packages that the meta row lacks, however late they were imported."""
        self._versioned.update(described)
        new = {name for name in list(sys.modules) if "." not in name} - self._versioned
        self._versioned |= new
        installed = (name for name in new if name[:1] != "_" and self._is_installed(name))
        return versions_of(installed, known=())

    def _is_installed(self, name: str) -> bool:
        module = sys.modules.get(name)
        file, folders = attribute_of(module, "__file__"), attribute_of(module, "__path__")
        return self._is_library(file) if isinstance(file, str) else folders is not None

    def _is_new(self, file: str) -> bool:
        """Whether `file` is the user's, and has not been reported."""
        if file in self._seen or self._is_library(file):
            return False
        real = os.path.realpath(file)
        is_new = real not in self._seen and not self._is_library(real)
        self._seen |= {file, real}
        return is_new

    def _is_library(self, file: str) -> bool:
        return file.startswith(self._libraries) or any(p in file for p in INSTALLED + _CACHES)

    def _roots(self) -> list[str]:
        return [f"{os.path.realpath(folder)}/" for folder in (str(self._script.parent), *sys.path)]


def _name(path: Path, roots: list[str]) -> str:
    """As it would be imported, so that a copy in another folder has the same name."""
    return min((str(path).removeprefix(root) for root in roots), key=len)


def _python_files() -> set[str]:
    """Of modules, and of functions, since a file that is loaded by its path may be in no module."""
    modules = (module for name, module in list(sys.modules.items()) if name != "__main__")
    files = {attribute_of(module, "__file__") for module in modules}
    files |= {item.__code__.co_filename for item in gc.get_objects() if type(item) is FunctionType}
    return {file for file in files if isinstance(file, str) and not file.startswith("<")}


def _sources_named_in(module: Path, script_folder: Path) -> list[Path]:
    names = _NAMED_SOURCE.findall(read(module))
    folders = (module.parent, script_folder)
    return _sources_among(str(folder / name) for name in names for folder in folders)


def _sources_among(words: Iterable[str]) -> list[Path]:
    files = {os.path.realpath(word) for word in words if word.endswith(_SUFFIXES)}
    readable = (file for file in sorted(files) if os.path.isfile(file) and os.access(file, os.R_OK))
    return with_includes(map(Path, readable))


def _mapped_code() -> set[str]:
    """Executable files in this process's memory. Only Linux lists them."""
    lines = (line.split(maxsplit=5) for line in read("/proc/self/maps").splitlines())
    files = {words[5] for words in lines if len(words) == 6 and "x" in words[1]}
    return {file for file in files if file.startswith("/")}


def _packages_built_here() -> Digests:
    """By top-level module, those installed from a folder or URL. Their versions rarely change."""
    found: Digests = {}
    for folder in filter(lambda entry: f"{entry}/".endswith(INSTALLED), sys.path):
        for origin in Path(folder).glob("*.dist-info/direct_url.json"):
            if origin.parent.name.startswith("accy_versus-"):
                continue
            # RECORD has a line for each file, with its digest.
            files = re.findall(r"(?m)^(([^\W_]\w*)[^,]*,sha\S+)", read(origin.with_name("RECORD")))
            code = "".join(line for line, _ in files if ".dist-info/" not in line)
            digest = short_digest(code)
            found |= {top: digest for _, top in files}
    return found
