"""One JSON text as a value, refusing what would make a row ambiguous."""

from typing import Any

from jiter import from_json

Found = tuple[int, str, dict[str, Any], bytes]  # line number, launcher's prefix, object, its text
_BRACKET, _COLON = b"[:"


def parse(text: bytes) -> Any:
    """Raise ValueError for bad JSON, NaN, or a key that is there twice."""
    return from_json(text, allow_inf_nan=False, catch_duplicate_keys=True)


def whole_object(line: bytes) -> dict[str, Any] | None:
    """The object that is all of this line, if one is. This runs for every line."""
    # Catching repeated keys is slow. In a flat object, one colon for each key rules them out.
    flat = _BRACKET not in line
    try:
        value = from_json(line, allow_inf_nan=False, catch_duplicate_keys=not flat)
        if type(value) is not dict:
            return None
        if flat and line.count(_COLON) != len(value):
            parse(line)
    except ValueError:
        return None
    return value
