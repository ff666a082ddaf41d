"""Telling builds apart, among streams whose meta rows describe them alike."""

import os
from dataclasses import dataclass, field

from collate.analysis.timers import counts_launches
from collate.read.rounds import is_foreign
from collate.read.streams import Stream
from lanekit.model.redaction import REDACTED
from lanekit.model.rows import Digests, differences

_DEVICE, _TIMER = "its device", "its timer"
# Built-in scripts that differ from a released one only outside what is timed, and that one. So
# rows from before an upgrade still share a column with rows from after it.
_TIMED_ALIKE = {
    "50797a49e9f3": "bec6f58bc668",  # asmlane.py
    "4e07857763a8": "bec6f58bc668",  # asmlane.py, with the GELUs
    "ea3373c991b1": "ae08ad97c8df",  # tinylane.py
    "8ba43df60bb6": "5cc7896c80dd",  # torchlane.py
    "0f88fb43f23a": "bb68f72b74d2",  # ttnnlane.py
}
# The exceptions: workloads that a released script timed in another way, by how their names begin.
_RETIMED = {
    "ae08ad97c8df": (
        "scan_f16", "softmax_f16", "layernorm_f16", "rmsnorm_f16", "stencil5_f16", "gelu_f16",
        "rmsnorm_bf16",
    ),
    "5cc7896c80dd": ("reduce_f16",),
}  # fmt: skip


@dataclass
class Build:
    streams: list[Stream] = field(default_factory=list)
    digests: Digests = field(default_factory=dict)
    mark: str = ""  # what sets it apart from the first build, for a label


def builds_in(streams: list[Stream], on_any_device: bool = False) -> list[Build]:
    builds: list[Build] = []
    for stream in streams:
        digests = digests_of(stream)
        if on_any_device:
            digests.pop(_DEVICE, None)
        build = next((b for b in builds if not _differences(stream, digests, b)), None)
        if build is None:
            name = _differences(stream, digests, builds[0])[0] if builds else ""
            builds.append(build := Build(mark=name and _mark(stream, name)))
        build.streams.append(stream)
        build.digests |= digests
    builds = [part for build in builds for part in _by_script_if_retimed(build)]
    return [part for build in builds for part in _by_file_if_unsure(build)]


def _by_script_if_retimed(build: Build) -> list[Build]:
    """A released script and today's are two builds if both measured a workload that changed."""
    released = script_digest(build.streams[0])
    then = [stream for stream in build.streams if _own_digest(stream) == released]
    now = [stream for stream in build.streams if _own_digest(stream) != released]
    for prefix in _RETIMED.get(released, ()):
        if _measures(then, prefix) and _measures(now, prefix):
            mark = f"script={_own_digest(now[0])[:7]}"
            return [Build(then, build.digests, build.mark), Build(now, build.digests, mark)]
    return [build]


def _measures(streams: list[Stream], prefix: str) -> bool:
    return any(name.startswith(prefix) for stream in streams for name in stream.workloads())


def _mark(stream: Stream, name: str) -> str:
    if name == _TIMER:
        return "(old timer)" if counts_launches(stream) else "(new timer)"
    if name == _DEVICE:
        return "on " + str(identity_of(stream)).removeprefix("GPU-").partition("-")[0]
    if name in stream.detail("fingerprints", dict, {}):
        return f"(another {name})"
    return f"{os.path.basename(name)}={_code_of(stream).get(name, 'none')[:7]}"


def _own_digest(stream: Stream) -> str:
    return str(stream.detail("source", dict, {}).get("sha256", ""))


def script_digest(stream: Stream) -> str:
    digest = _own_digest(stream)
    return _TIMED_ALIKE.get(digest, digest)


def digests_of(stream: Stream) -> Digests:
    """Of its device, timer and packages, its redacted settings, and the code that it loaded."""
    if not stream.has_id:
        return {}
    device = {_DEVICE: identity} if (identity := identity_of(stream)) else {}
    if (is_old := counts_launches(stream)) is not None:
        device[_TIMER] = str(is_old)
    packages = {f"the version of {name}": own for name, own in packages_of(stream).items()}
    return {**device, **packages, **stream.detail("fingerprints", dict, {}), **_code_of(stream)}


def packages_of(stream: Stream) -> dict[str, str]:
    packages: dict[str, str] = stream.detail("packages", dict, {}) if stream.has_id else {}
    return packages


def identity_of(stream: Stream) -> str | None:
    identity: str | None = stream.detail("device_identity", str) if stream.has_id else None
    return identity


def _code_of(stream: Stream) -> Digests:
    if not stream.has_id:
        return {}
    code = {**stream.detail("loaded_code", dict, {}), **stream.loaded_later}
    return {name: _TIMED_ALIKE.get(digest, digest) for name, digest in code.items()}


def hidden_settings(stream: Stream) -> set[str]:
    """Those that were redacted without a fingerprint."""
    redacted = {
        name for name, value in stream.detail("config", dict, {}).items() if value == REDACTED
    }
    return redacted - set(stream.detail("fingerprints", dict, {}))


def is_partly_unrecorded(streams: list[Stream]) -> bool:
    """Whether some load more than their script, and others are from before that was recorded."""
    counts = {len(_code_of(stream)) for stream in streams if stream.has_rows}
    return 0 in counts and max(counts) > 1


def _differences(stream: Stream, digests: Digests, build: Build) -> list[str]:
    """Lanes run alone may also have been told to import other modules, in a way not recorded."""
    ours, theirs = _imports(stream), _imports(build.streams[0])
    return differences(digests, build.digests) + sorted(ours ^ theirs if ours and theirs else ())


def _imports(stream: Stream) -> set[str]:
    recorded = stream.detail("loaded_code", dict, {}) if stream.has_id else {}
    return set() if stream.pairing else {name for name in recorded if not os.path.isabs(name)}


def _by_file_if_unsure(build: Build) -> list[Build]:
    """Files that say too little of themselves, and measure the same workload, may be two builds."""
    first = build.streams[0]
    if first.pairing or (first.meta and not is_foreign(first) and not hidden_settings(first)):
        return [build]
    by_file: dict[str, list[Stream]] = {}
    for stream in build.streams:
        by_file.setdefault(stream.file, []).append(stream)
    measured = [set().union(*(stream.workloads() for stream in part)) for part in by_file.values()]
    if sum(map(len, measured)) == len(set().union(*measured)):
        return [build]
    return [Build(part, build.digests, build.mark) for part in by_file.values()]
