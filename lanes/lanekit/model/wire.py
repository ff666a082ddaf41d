"""Messages between processes: dataclasses, sent as one JSON object a line."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, fields, is_dataclass
from enum import EnumMeta
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args, get_origin, get_type_hints

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # only type checkers need it, and Python 3.10 lacks it

    def dataclass_transform(**_):
        return lambda cls: cls


_TYPES: dict[str, type[Message]] = {}
Answer = TypeVar("Answer", bound="Message")


@dataclass_transform(frozen_default=True)
class Message:
    """Each subclass becomes a frozen dataclass, which goes by the name of its class."""

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        super().__init_subclass__()
        _TYPES[cls.__name__] = dataclass(frozen=True, eq=False, repr=False, kw_only=kw_only)(cls)

    # Written once, since generating them for each class slows the start of every process.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


class Request(Message, Generic[Answer]):
    """A message that gets one answer, of the given type."""


def to_wire(message: Message) -> bytes:
    tagged = {"type": type(message).__name__, **vars(message)}
    return json.dumps(tagged, default=vars).encode() + b"\n"


def from_wire(line: bytes) -> Message:
    """Raise ValueError unless the line is a whole message."""
    try:
        tagged = json.loads(line)
        message: Message = with_type(_TYPES[tagged["type"]], tagged)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not a message: {error!r}") from None
    return message


def with_type(hint: Any, value: Any) -> Any:
    """Give parsed JSON the type `hint`. Fields that a dataclass lacks are passed over."""
    if value is None or hint in (int, float, str, bool):
        return value
    if is_dataclass(hint) and isinstance(hint, type):
        hints = _field_types(hint)
        return hint(
            **{name: with_type(hints[name], value[name]) for name in hints if name in value}
        )
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType:  # always `X | None`
        return with_type(arguments[0], value)
    if origin is list and arguments[0] is not int:  # samples come in thousands
        return [with_type(arguments[0], item) for item in value]
    if origin is tuple:
        repeats = arguments[-1] is Ellipsis
        return tuple(
            map(with_type, itertools.repeat(arguments[0]) if repeats else arguments, value)
        )
    return hint(value) if isinstance(hint, EnumMeta) else value


@cache
def _field_types(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in fields(cls)}
