"""versus.toml: named contenders and boxes."""

from __future__ import annotations

import difflib
import sys
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from lanekit.model.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DEFAULT_PATH = Path("versus.toml")


def _number_as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value  # HCQ2 = 1 is natural TOML


Environment = dict[str, Annotated[str, BeforeValidator(_number_as_text)]]
Words = Annotated[list[str], Field(min_length=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class BoxConfig(_Table):
    host: str | None = None  # what ssh connects to; by default the box's name
    local: bool = False  # no ssh: only `via`
    ssh_options: list[str] = []
    via: str | Words | None = None
    python: str | None = None
    env: Environment = {}


class ContenderConfig(_Table):
    lane: str | None = None  # written as on the command line
    command: Words | None = None
    args: list[str] = []
    env: Environment = {}
    python: str | None = None
    checkout: str | None = None
    box: str | None = None
    via: str | Words | None = None
    files: list[str] = []

    @model_validator(mode="after")
    def _one_thing_to_run(self) -> ContenderConfig:
        if (self.lane is None) == (self.command is None):
            raise ValueError("give either `lane` or `command`")
        if self.command and not any("{workload}" in word for word in self.command + self.args):
            raise ValueError("`command` needs {workload} somewhere in it")
        return self


class Config(_Table):
    contenders: dict[str, ContenderConfig] = {}
    boxes: dict[str, BoxConfig] = {}


def read_config(path: Path | None) -> Config:
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    path = path or DEFAULT_PATH
    try:
        return Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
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
    if error["type"] != "extra_forbidden":
        return f"{'.'.join(place)}: {error['msg'].removeprefix('Value error, ')}"
    tables: dict[str, type[_Table]] = {"contenders": ContenderConfig, "boxes": BoxConfig}
    keys = list((tables[place[0]] if len(place) > 1 else Config).model_fields)
    close = difflib.get_close_matches(place[-1], keys, n=1)
    remedy = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(keys)}"
    return f"{'.'.join(place)}: no such key; {remedy}"
