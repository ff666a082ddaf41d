"""A run's results, with what only the run itself knows about them."""

from dataclasses import replace
from pathlib import Path

from collate.analysis.builds import is_partly_unrecorded
from collate.analysis.gate import Finding, Reason
from collate.analysis.results import Results
from collate.read.sources import read_all
from collate.render.view import View
from lanekit.host.console import say
from lanekit.model.errors import EXIT_FAILED, UsageError
from lanekit.model.redaction import text_without_secrets


class RunResults(Results):
    """`folder` holds the run's rows and files."""

    def __init__(self, folder: Path, written: list[str], run_status: int) -> None:
        super().__init__(read_all([folder]))
        self.folder = folder
        self._written, self._run_status = written, run_status


def exit_status_of(results: RunResults) -> int:
    faulty = any(cell._faults for cells in results.cells().values() for cell in cells)
    return max(results._run_status, EXIT_FAILED if faulty else 0)


def after_measuring(view: View, results: RunResults) -> View:
    """Settle the baseline, and tell the gate what the rows do not show."""
    faults = []
    for column in results.columns:
        if is_partly_unrecorded(column._streams):
            say(
                f"warning: the first rounds of {column.name} did not record what it imports; "
                "if you have edited that since, start a new run"
            )
    if results._run_status:  # each has had its line
        results.warnings = list(results._changed.values())
        if not results._log.cuts:
            faults.append(Finding(Reason.CUT, "a box or a contender was lost after its last row"))
    try:
        baseline = baseline_label(results, view.baseline, results._written)
    except UsageError as error:  # labels exist only now, and a typo must not cost the report
        say(f"warning: {error}. Using the first.")
        faults.append(Finding(Reason.UNUSABLE, str(error)))
        baseline = None
    return replace(view, baseline=baseline, faults=tuple(faults))


def baseline_label(results: Results, baseline: str | None, typed: list[str]) -> str | None:
    """`--baseline` may also name a contender as it was written, secrets and all."""
    if baseline is None or baseline in (column.label for column in results.columns):
        return baseline
    slot = typed.index(baseline) if baseline in typed else None
    for column in results.columns:
        pairing = column._streams[0].pairing
        if pairing and (pairing["slot"] == slot or pairing.get("contender") == baseline):
            return column.label
    return results._column(text_without_secrets(baseline)).label
