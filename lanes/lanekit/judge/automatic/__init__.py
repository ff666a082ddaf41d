"""Bounds and probes that are found by experiment on a plain reference. See docs/reference.md."""
