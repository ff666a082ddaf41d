"""The public names, which `collate` imports on first use."""

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison
from collate.analysis.join import Cell
from collate.analysis.report import Line, Report
from collate.analysis.results import Results, load
from collate.read.log import Problem

__all__ = ["Cell", "Column", "Comparison", "Line", "Problem", "Report", "Results", "load"]
