"""Tenstorrent cards, through ttnn."""
