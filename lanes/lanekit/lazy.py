"""Forwards the names that released lane scripts import from here."""

from lanekit.model.lazy import Array, np

__all__ = ["Array", "np"]
