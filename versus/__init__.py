"""Measure contenders, and report who is faster."""
