"""Which version and commit of a package is running."""

import hashlib
import sys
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
    version = getattr(module, "__version__", None)
    if version is None:
        from importlib import metadata

        try:
            version = metadata.version(name)
        except metadata.PackageNotFoundError:
            return None, commit
    return str(version), commit
