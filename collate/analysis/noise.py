"""Which noise flags put a verdict in doubt. An interval already allows for the others."""

from collate.analysis.join import Cell
from collate.analysis.report import Line, Report
from collate.analysis.winner import NoWinner
from lanekit.model.flags import is_noise

_WITHIN_THE_CLOCK = 1.1  # `clock-floor` means that the clock is up to a tenth of the reading


def relevant_flags(report: Report, line: Line) -> list[tuple[str, ...]]:
    """The flags to show for each cell. Those that are not about noise are always shown."""
    base = report._base
    doubted, close = set[int](), set[int]()
    if line.no_winner is NoWinner.UNCLEAR:
        doubted |= set(map(report.columns.index, line._outcome.close))
    for index, (cell, comparison) in enumerate(zip(line.cells, line.comparisons)):
        if not (comparison.verdict and comparison.ratio):
            continue
        # The quietest samples are the least disturbed, so they should agree with the verdict.
        ours, theirs = cell.p10_ns or 0, line.cells[base].p10_ns or 0
        contradicted = {"faster": ours > theirs, "slower": ours < theirs, "unclear": True}
        if contradicted.get(comparison.verdict):
            doubted |= {index, base}
        if 1 / _WITHIN_THE_CLOCK < comparison.ratio < _WITHIN_THE_CLOCK:
            close |= {index, base}
    return [
        tuple(
            name
            for name in cell.flag_names
            if index in doubted
            or not _is_noise(name, cell)
            or (name == "clock-floor" and index in close)
        )
        for index, cell in enumerate(line.cells)
    ]


def _is_noise(name: str, cell: Cell) -> bool:
    """The rounds of one run are of one build, so only noise can set them apart."""
    return is_noise(name) or (name == "runs-differ" and cell._spread.sessions == 1)
