"""One line for why a box was lost, from what its launcher printed."""

import re

from lanekit.host.programs import describe_exit
from lanekit.model.plan import Box

_CAUSES = (
    (
        r"Host key verification failed|HOST IDENTIFICATION HAS CHANGED",
        "its host key is unknown or has changed; run `ssh {host}` once and check the key",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "it wants a password or another key; set up a key with ssh-copy-id, "
        "or add yours with ssh-add",
    ),
    (r"Connection refused", "the connection was refused; check the port and that sshd runs"),
    (
        r"Could not resolve hostname|hostname contains invalid characters",
        "there is no such host; check the name and ~/.ssh/config",
    ),
    (
        r"No route to host|Network is unreachable|timed out",
        "the host is unreachable; check the network",
    ),
)
_NOT_FOUND = re.compile(r"not found|No such file|no such file")


def diagnose(box: Box, python: str, status: int, printed: list[str], greeted: bool) -> str:
    lines = [line for line in printed if line.strip()]
    text, last = "\n".join(lines), f": {lines[-1][:200]}" if lines else ""
    if greeted:
        what = "the agent" if box.is_here else "the connection was cut, and its launcher"
        return f"{what} {describe_exit(status)}{last}"
    if messages := [line for line in lines if line.startswith("versus: ")]:
        return messages[-1].removeprefix("versus: ")
    for pattern, cause in _CAUSES if status == 255 else ():
        if re.search(pattern, text):
            return cause.format(host=box.host)
    if any(python.removeprefix("~/") in line and _NOT_FOUND.search(line) for line in lines):
        return f"there is no {python} there; install Python 3.10+, or set `python` in versus.toml"
    return f"the launcher {describe_exit(status)} before anything ran{last}"
