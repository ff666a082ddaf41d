"""Which version and commit of a package is running."""

import ast
import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path

from lanekit.host.programs import output_of


def checkout_commit(path: Path) -> str | None:
    """The commit of the checkout that tracks the file `path`, marked if it has local changes."""
    folder = str(path.parent)
    if not any((parent / ".git").exists() for parent in path.parents):
        return None
    # A virtual environment inside a checkout must not take on that checkout's commit.
    if output_of("git", "-C", folder, "ls-files", "--error-unmatch", "--", path.name) is None:
        return None
    return folder_commit(path.parent)


def folder_commit(folder: Path) -> str | None:
    commit = output_of("git", "-C", str(folder), "rev-parse", "HEAD")
    changes = output_of("git", "--no-optional-locks", "-C", str(folder), "diff", "HEAD")
    if not commit or not changes:
        return commit
    return f"{commit}+{hashlib.sha256(changes.encode()).hexdigest()[:8]}"


def package_version(name: str) -> tuple[str | None, str | None]:
    """(version, commit) of an imported package. The commit is None for an installed copy."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    commit = checkout_commit(Path(file).resolve()) if file else None
    return _version_of(name), commit


def _version_of(name: str) -> str | None:
    version = getattr(sys.modules.get(name), "__version__", None)
    if version is None:
        from importlib import metadata

        try:
            version = metadata.version(name)
        except metadata.PackageNotFoundError:
            return None
    return str(version)


def versions_of(modules: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """By package, for those that have a version and are not `known`."""
    packages = {module.partition(".")[0] for module in modules}
    packages -= {*known, *sys.stdlib_module_names, "__main__", ""}
    return {name: version for name in sorted(packages) if (version := _version_of(name))}


def imported_by(script: Path) -> set[str]:
    """The modules that `script` names, and those that its neighbours among them do."""
    found: set[str] = set()
    waiting = [script]
    while waiting:
        try:
            nodes = list(ast.walk(ast.parse(waiting.pop().read_bytes())))
        except (OSError, SyntaxError, ValueError):
            continue
        names = {own.name for node in nodes if isinstance(node, ast.Import) for own in node.names}
        names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module}
        waiting += [script.parent / f"{name}.py" for name in names - found]
        found |= names
    return found
