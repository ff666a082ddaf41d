"""Buffers, layouts, and the checks around timing."""
