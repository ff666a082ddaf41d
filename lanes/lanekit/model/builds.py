"""Telling two builds apart by the digests of the files that they loaded."""

from __future__ import annotations

from collections.abc import Mapping

Digests = dict[str, str]


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    """A file that only one side loaded is no difference: workloads load different ones."""
    return [name for name, digest in ours.items() if theirs.get(name, digest) != digest]
