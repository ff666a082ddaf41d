"""versus.toml: named contenders and boxes."""

import difflib
import json
import sys
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from lanekit.model.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DEFAULT_PATH = Path("versus.toml")


@dataclass
class _Table:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012


@dataclass
class _Launch(_Table):
    """The keys of both a box and a contender."""

    via: str | list[str] | None = None
    python: str | None = None
    env: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.via == []:
            raise ValueError("`via` is empty; name a launcher, or leave it out")
        for name, value in self.env.items():
            if type(value) not in (str, int, float):  # HCQ2 = 1 is natural TOML
                raise ValueError(f"env.{name} should be a string or a number")
            self.env[name] = str(value)


@dataclass
class BoxConfig(_Launch):
    host: str | None = None  # what ssh connects to; by default the box's name
    local: bool = False  # no ssh: only `via`
    ssh_options: list[str] = field(default_factory=list)


@dataclass
class ContenderConfig(_Launch):
    lane: str | None = None  # written as on the command line
    command: list[str] | None = None
    args: list[str] = field(default_factory=list)
    checkout: str | None = None
    box: str | None = None
    files: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.lane is None) == (self.command is None):
            raise ValueError("give either `lane` or `command`")
        words = [*self.command, *self.args] if self.command else []
        if self.lane is None and not any("{workload}" in word for word in words):
            raise ValueError("`command` needs {workload} somewhere in it")


@dataclass
class Config(_Table):
    contenders: dict[str, ContenderConfig] = field(default_factory=dict)
    boxes: dict[str, BoxConfig] = field(default_factory=dict)


def read_config(path: Path | None) -> Config:
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    from pydantic import TypeAdapter, ValidationError  # which takes a tenth of a second

    path = path or DEFAULT_PATH
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        # Strict mode builds dataclasses only from JSON. A date becomes {}, and is refused.
        text = json.dumps(tables, default=lambda date: {})
        return TypeAdapter(Config).validate_json(text, strict=True)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise UsageError(f"{path}: {_explain(error.errors()[0])}") from None


def _explain(error: Any) -> str:
    place = [str(part) for part in error["loc"] if part not in ("str", "list[str]")]
    if error["type"] != "unexpected_keyword_argument":
        return f"{'.'.join(place)}: {error['msg'].removeprefix('Value error, ')}"
    tables: dict[str, type[_Table]] = {"contenders": ContenderConfig, "boxes": BoxConfig}
    keys = [key.name for key in fields(tables[place[0]] if len(place) > 1 else Config)]
    close = difflib.get_close_matches(place[-1], keys, n=1)
    remedy = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(keys)}"
    return f"{'.'.join(place)}: no such key; {remedy}"
