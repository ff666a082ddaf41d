"""Read, validate, join and compare accy.versus/v2 rows."""

TYPE_CHECKING = False  # importing `typing` takes longer than the rest of this file

__all__ = ["Cell", "Column", "Comparison", "Line", "Problem", "Report", "Results", "load"]

if TYPE_CHECKING:
    from collate._api import Cell, Column, Comparison, Line, Problem, Report, Results, load
else:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that `versus` can take over Ctrl-C before any slow import."""
        if name not in __all__:
            raise AttributeError(f"module 'collate' has no attribute {name!r}")
        from collate import _api

        return getattr(_api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
