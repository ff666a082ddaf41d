"""Measure contenders, and report who is faster."""

TYPE_CHECKING = False  # importing `typing` takes longer than the rest of this file

__all__ = ["load", "run"]

if TYPE_CHECKING:
    from collate import load
    from versus.runs.api import run
else:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that the command can take over Ctrl-C before a slow import."""
        if name == "load":
            from collate import load

            return load
        if name == "run":
            from versus.runs.api import run

            return run
        raise AttributeError(f"module 'versus' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
