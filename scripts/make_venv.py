"""Make or refresh .venv with the Python that runs this, for the Makefile."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(".venv")
_PYTHON, _STAMP = str(FOLDER / "bin/python"), FOLDER / ".ready"
_BASE = "import sys; print(sys.base_prefix, sys.version_info[:2])"
_PACKAGES = "import sysconfig; print(sysconfig.get_path('purelib'))"
# Prints what .venv's NumPy must be, and then the folders to borrow.
_TORCH = """
import os, sys, torch
assert tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 4)
assert sys.argv[1] == "own" or torch.cuda.is_available() or torch.backends.mps.is_available()
print("numpy<2" if getattr(sys.modules.get("numpy"), "__version__", "2") < "2" else "numpy")
folders = [os.path.dirname(torch.__path__[0]), *(p for p in sys.path if "-packages" in p)]
print(*dict.fromkeys(folders), sep="\\n")
"""


def output_of(python: str, *arguments: str) -> str:
    try:
        done = subprocess.run([python, "-c", *arguments], capture_output=True, text=True)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.strip()


def make_environment() -> None:
    """One of this Python stays, with whatever else was installed in it."""
    if FOLDER.exists() and output_of(_PYTHON, _BASE) != output_of(sys.executable, _BASE):
        previous = FOLDER.with_name(".venv-previous")
        print(f"{FOLDER} is of another Python, so it moves to {previous}.")
        shutil.rmtree(previous, ignore_errors=True)
        FOLDER.rename(previous)
    if not (FOLDER / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", FOLDER], check=True)


def own_torch(choice: str) -> tuple[str, str]:
    """The NumPy and the folders of this Python's torch, if that is to be used."""
    found = output_of(sys.executable, _TORCH, choice) if choice != "pinned" else ""
    if choice == "own" and not found:
        sys.exit(f"{sys.executable} has no torch 2.4 or later. Set PYTHON to one that has.")
    numpy, _, folders = found.partition("\n")
    return numpy or "numpy", folders


def install(numpy: str, borrowed: str | None) -> None:
    """`borrowed` has the folders of another environment's torch. None leaves that as it is."""
    packages = Path(output_of(_PYTHON, _PACKAGES))
    pip, link = [_PYTHON, "-m", "pip", "-q", "--disable-pip-version-check"], packages / "torch.pth"
    if borrowed is None:
        borrowed = link.read_text() if link.exists() else ""
    link.unlink(missing_ok=True)  # or pip would count that environment's packages as installed
    extras = ["dev"] if borrowed else ["dev", "torch"]
    if sys.version_info >= (3, 11):  # as tinygrad requires
        extras.append("tinygrad")
    try:
        if borrowed and (packages / "torch").exists():
            subprocess.run([*pip, "uninstall", "--yes", "torch"], check=True)
        project = f".[{','.join(extras)}]"
        subprocess.run([*pip, "install", "-c", "constraints.txt", "-e", project, numpy], check=True)
    finally:
        if borrowed:
            print(f"Using the torch in {borrowed.splitlines()[0]}")
            link.write_text(borrowed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", choices=("auto", "own", "pinned"), default="auto")
    choice = parser.parse_args().torch
    is_refresh = Path(sys.prefix).resolve() == FOLDER.resolve() and choice != "pinned"
    request = _STAMP.read_text() if is_refresh and _STAMP.exists() else f"{sys.prefix} {choice}"
    changed = max(Path(name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if _STAMP.exists() and _STAMP.read_text() == request and changed <= _STAMP.stat().st_mtime:
        return
    numpy, borrowed = ("numpy", None) if is_refresh else own_torch(choice)
    print("Setting up .venv; the first time, this takes a few minutes.", flush=True)
    try:
        make_environment()
        install(numpy, borrowed)
    except subprocess.CalledProcessError as error:  # which has said why
        sys.exit(error.returncode)
    _STAMP.write_text(request)


if __name__ == "__main__":
    main()
