"""Cleaning up after a driver that is killed outright, and so cannot do it itself."""

import contextlib
import os
import subprocess
import threading

from lanekit.host.signals import CLOSING_S

BUNDLE_VARIABLE = "VERSUS_BUNDLE"  # the folder that a bundle unpacked into

# Each line lists the live process groups, and stdin ends when the driver dies. A shell starts in
# a millisecond, and outlives `pkill python`. A worker gets time to close its device.
_SCRIPT = f"""
while read -r line; do groups=$line; done
for group in $groups; do kill -TERM "-$group"; kill -CONT "-$group"; done
left={CLOSING_S}
for group in $groups; do
    while [ $left -gt 0 ] && kill -0 "$group"; do command -p sleep 1; left=$((left - 1)); done
    kill -KILL "-$group"
done
[ $# = 0 ] || command -p rm -rf -- "$@"
"""


class Janitor:
    """Ends the watched groups, and removes `folders` and the bundle, unless it is closed first."""

    def __init__(self, *folders: str) -> None:
        self._groups: set[int] = set()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        bundle = os.environ.pop(BUNDLE_VARIABLE, None)  # so that no child takes it for its own
        with contextlib.suppress(OSError):  # a container may have no shell
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "versus-janitor", *folders, *filter(None, [bundle])],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def watch(self, group: int) -> None:
        self._groups.add(group)
        self._tell()

    def forget(self, group: int) -> None:
        self._groups.discard(group)
        self._tell()

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()

    def _tell(self) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(OSError), self._lock:
                self._process.stdin.write(" ".join(map(str, list(self._groups))).encode() + b"\n")
