"""Timing: the worker's timed loops, the protocols that ask for them, and judging samples."""
