"""No output may replace an input, or another output."""

import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lanekit.host.files import read
from lanekit.host.source import modules_beside
from lanekit.host.toolchain import SOURCE_SUFFIXES, with_includes
from lanekit.model.errors import UsageError
from lanekit.model.rows import MANIFEST

# What a lane loads is known only once it has run, so these are inputs wherever they lie.
_SOURCES = {
    *map(str.lower, SOURCE_SUFFIXES),
    ".py", ".pyx", ".ipynb", ".toml", ".sh", ".cc", ".hpp", ".cuh", ".metal", ".so", ".dylib",
}  # fmt: skip
_OUTPUT_OPTIONS = ("--trace", "--event-log", "--dump-kernels")
_QUOTED = re.compile(r"""["']([\w./=-]{1,200})["']""")


def check_outputs(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Raise UsageError unless all can be written with nothing lost."""
    for first, second in itertools.combinations(outputs, 2):
        if _is_same(first, second):
            raise UsageError(f"two outputs would go to {second}; give each its own name")
    existing = [output for output in outputs if os.path.isfile(output)]
    for path in inputs if existing else ():
        for output in existing:
            if _is_same(output, path):
                raise UsageError(f"{output} is one of the inputs; choose another name to write to")
    for output in existing:
        real = output.resolve()
        if real.suffix.lower() in _SOURCES:
            raise UsageError(f"{output} may be one of the inputs; choose another name to write to")
        if is_name_of_rows(real) and real.with_name(MANIFEST).exists():
            raise UsageError(f"{output} belongs to a run; choose another name")


def check_stdout(inputs: Iterable[Path], outputs: Sequence[Path] = ()) -> None:
    """The shell may have sent it to the end of an input, or to another output."""
    status = os.fstat(1)
    if not stat.S_ISREG(status.st_mode):
        return
    # An empty file is no input: `versus collate > new.jsonl` finds its own output.
    for path in [*outputs, *(inputs if status.st_size else ())]:
        if os.path.exists(path) and os.path.samestat(status, path.stat()):
            raise UsageError(f"stdout goes to {path}, which is in use; send it to another file")


def is_name_of_rows(path: Path) -> bool:
    """Whether a run would take this file in its folder for one of its own."""
    return path.name == MANIFEST or path.name.endswith((".jsonl", ".jsonl.gz"))


def files_of_script(script: Path) -> Iterator[Path]:
    """The script, the modules beside it that it imports, and the files that any of them names."""
    for module, names in modules_beside(script).items():
        yield module
        for package in filter(str.isidentifier, {name.partition(".")[0] for name in names}):
            yield from (script.parent / package).glob("**/*.py")
        words = _QUOTED.findall(read(module))
        yield from files_among(words, module.parent)
        yield from files_among(words)


def files_among(words: Sequence[str], folder: Path = Path()) -> list[Path]:
    """The files that the words of a command line name for reading, and what those include."""
    values = (
        word.rpartition("=")[2]
        for before, word in zip(["", *words], words)
        if before not in _OUTPUT_OPTIONS and word.partition("=")[0] not in _OUTPUT_OPTIONS
    )
    files = list(filter(os.path.isfile, (folder / os.path.expanduser(value) for value in values)))
    sources = (
        file for file in files if file.suffix in SOURCE_SUFFIXES and os.access(file, os.R_OK)
    )
    return files + with_includes(sources)


def _is_same(first: Path, second: Path) -> bool:
    """A terminal or a pipe loses nothing by being written twice."""
    if os.path.exists(first) and os.path.exists(second):
        return first.is_file() and first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)
