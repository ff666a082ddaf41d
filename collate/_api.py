"""The public names, which `collate` imports on first use."""

from collate.columns import Column
from collate.compare import Comparison
from collate.join import Cell
from collate.read.log import Problem
from collate.report import Line, Report
from collate.results import Results, load

__all__ = ["Cell", "Column", "Comparison", "Line", "Problem", "Report", "Results", "load"]
