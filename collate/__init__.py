"""Read, validate, join and compare accy.versus/v2 rows."""

from collate.columns import Column
from collate.compare import Comparison
from collate.join import Cell
from collate.read.log import Problem
from collate.report import Line, Report
from collate.results import Results, load

__all__ = ["Cell", "Column", "Comparison", "Line", "Problem", "Report", "Results", "load"]
