"""From contenders as they are written to what runs on which box."""

from __future__ import annotations

import os
import re
import shlex
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from collate.lanes import BUILT_IN, ROOT, built_in_script, no_such_lane
from collate.run.config import DEFAULT_PATH, BoxConfig, Config, ContenderConfig, read_config
from lanekit.agent.plan import Contender
from lanekit.errors import UsageError
from lanekit.meta import without_secrets

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PYTHON = re.compile(r"python[\d.]*t?")


@dataclass(frozen=True)
class Box:
    """A way to start a program somewhere. With neither `host` nor `via`, it is this machine."""

    name: str | None = None
    host: str | None = None
    ssh_options: tuple[str, ...] = ()
    via: tuple[str, ...] = ()
    python: str | None = None

    @property
    def is_here(self) -> bool:
        return not (self.host or self.via)

    def __str__(self) -> str:
        return self.name or (self.via[0] if self.via else "this machine")


@dataclass(frozen=True)
class Entry:
    contender: Contender
    box: Box
    files: list[str] = field(default_factory=list)  # to ship beside its script


def split(text: str | list[str] | None, what: str) -> list[str]:
    try:
        return shlex.split(text) if isinstance(text, str) else text or []
    except ValueError as error:
        raise UsageError(f"cannot split {what} {text!r} into words: {error}") from None


def find_box(
    name: str | None, via: str | list[str] | None, config: Config
) -> tuple[Box, dict[str, str]]:
    """The box, and the environment that it gives its contenders."""
    settings = config.boxes.get(name or "") or BoxConfig(local=name is None)
    host = None if settings.local else settings.host or name
    if name == "" or (host and host.startswith("-")):
        raise UsageError(f"{host or ''!r} is not a host name; write LANE@HOST")
    words = split(via or settings.via, "the launcher")
    return Box(name, host, tuple(settings.ssh_options), tuple(words), settings.python), settings.env


def resolve(slot: int, text: str, config: Config, config_folder: Path, via: str | None) -> Entry:
    env, python, word, box_name, arguments = _parts(text, config)
    shown = shlex.join(
        [
            *(f"{k}={v}" for k, v in without_secrets(env).items()),
            *split(text, "the contender")[len(env) :],
        ]
    )
    named = config.contenders.get(word)
    settings, folder = (
        named or ContenderConfig(lane=shlex.quote(word)),
        config_folder if named else Path(),
    )
    inner_env: dict[str, str] = {}
    inner_arguments: list[str] = []
    inner_python = inner_box = None
    if named and named.lane:
        inner_env, inner_python, target, inner_box, inner_arguments = _parts(
            named.lane, Config(), folder
        )
    else:
        target = word
    box_name = next(
        (name for name in (box_name, settings.box, inner_box) if name is not None), None
    )
    box, box_env = find_box(box_name, settings.via or via, config)

    def place(path: str | None, base: Path) -> str | None:
        """A path on another box is that box's business."""
        return os.path.abspath(base / os.path.expanduser(path)) if path and box.is_here else path

    def program(name: str | None, base: Path) -> str | None:
        return place(name, base) if name and "/" in name else name

    arguments = [*inner_arguments, *settings.args, *arguments]
    contender = Contender(
        slot,
        shown,
        env={**box_env, **inner_env, **settings.env, **env},
        python=program(python, Path()) or program(settings.python or inner_python, folder),
        checkout=place(settings.checkout, folder),
        label=f"{word}@{box_name}" if named and "@" in shown else word if named else None,
        box=box.name,
    )
    if box.is_here and box.python and not contender.python:
        contender = replace(contender, python=box.python)
    if settings.command:
        first, *rest = settings.command
        command = [program(first, folder) or first, *rest, *arguments]
        return Entry(replace(contender, command=command), box)
    files = [os.path.abspath(folder / name) for name in settings.files]
    return Entry(_with_target(contender, target, folder, arguments, box, config), box, files)


def _with_target(
    contender: Contender, word: str, folder: Path, arguments: list[str], box: Box, config: Config
) -> Contender:
    path = built_in_script(word) or (folder / os.path.expanduser(word)).resolve()
    if not path.is_file():
        raise no_such_lane(word, config.contenders)
    if path.suffix == ".py" and re.search(
        rb"lanekit|\b(torch|tiny|asm|ttnn)lane\b|\blane\.main\b", path.read_bytes()
    ):
        script = path.name if path.parent == ROOT else str(path)
        return replace(contender, script=script, arguments=arguments)
    if not box.is_here:
        raise UsageError(
            f"{word} is no lanekit script, so it cannot be shipped; "
            f"give versus.toml its `command` on {box}"
        )
    runner = [contender.python or sys.executable] if path.suffix == ".py" else []
    tail = [] if any("{workload}" in argument for argument in arguments) else ["{workload}"]
    return replace(contender, command=[*runner, str(path), *arguments, *tail])


def _parts(
    text: str, config: Config, folder: Path = Path()
) -> tuple[dict[str, str], str | None, str, str | None, list[str]]:
    """[NAME=VALUE...] [PYTHON] LANE[@BOX] [ARGUMENT...]"""
    words, env, python = split(text, "the contender"), {}, None
    if (folder / text).suffix == ".py" and os.path.isfile(folder / text):  # a path with spaces
        words = [text]
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        env[assignment[1]] = assignment[2]
        del words[0]
    if len(words) > 1 and _PYTHON.fullmatch(os.path.basename(words[0])):
        python = words.pop(0)
    if not words:
        raise UsageError(f"the contender {text!r} names no lane; write it like 'HCQ2=1 tiny'")
    word, *arguments = words
    if "@" not in word or word in config.contenders or os.path.isfile(folder / word):
        return env, python, word, None, arguments
    cuts = [index for index, character in enumerate(word) if character == "@"]
    cut = next((index for index in cuts if os.path.isfile(folder / word[:index])), cuts[0])
    return env, python, word[:cut], word[cut + 1 :], arguments


def resolve_all(
    written: list[str], config_path: Path | None, via: str | None, shared: list[str]
) -> list[Entry]:
    """With none written, every built-in lane. Each also gets the `shared` arguments."""
    config, entries = read_config(config_path), []
    for slot, text in enumerate(written or BUILT_IN):
        entry = resolve(slot, text, config, (config_path or DEFAULT_PATH).parent, via)
        arguments = [*entry.contender.arguments, *shared]
        contender = replace(entry.contender, arguments=arguments, optional=not written)
        entries.append(replace(entry, contender=contender))
    return entries
