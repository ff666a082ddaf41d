"""Text for people."""

import re
from collections.abc import Sequence
from decimal import Decimal

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


def plain(text: str) -> str:
    """`text` on one line, with nothing left that a terminal would act on."""
    if text.isprintable():
        return text
    text = " ".join(_ESCAPES.sub("", text).split())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def wrapped(
    text: str, width: int = 80, first: str = "", rest: str = "", break_long_words: bool = True
) -> list[str]:
    """`text` as plain lines for a terminal. `first` and `rest` go before them."""
    from textwrap import TextWrapper  # which no lane needs

    wrapper = TextWrapper(
        width, first, rest, break_long_words=break_long_words, break_on_hyphens=False
    )
    return wrapper.wrap(plain(text))


def three_figures(value: float) -> str:
    """Never with an exponent."""
    return f"{value:.0f}" if value >= 99.95 else f"{Decimal(f'{value:#.3g}'):f}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int | None = None) -> str:
    """Such as "a, b and c". Beyond `most` they are counted, unless just one is left."""
    if most and len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def duration(ns: float) -> str:
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if ns >= 0.9995 * scale:
            return f"{three_figures(ns / scale)} {unit}"
    return f"{ns:.0f} ns"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= scale:
            return f"{three_figures(count / scale)} {unit}"
    return f"{count / 1e3:.0f} kB"


def in_natural_order(name: object) -> list[object]:
    """A sort key by which 2 comes before 10."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
