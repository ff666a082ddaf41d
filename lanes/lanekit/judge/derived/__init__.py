"""Bounds and probes that were derived by hand, for the built-in kinds."""
