"""Text for people."""

import re

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


def plain(text: str) -> str:
    """`text` on one line, with nothing left that a terminal would act on."""
    if text.isprintable():
        return text
    text = " ".join(_ESCAPES.sub("", text).split())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def three_figures(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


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
