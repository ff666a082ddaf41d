"""Rows record this, and rows of two versions do not share a column."""

__version__ = "0.1.0"
