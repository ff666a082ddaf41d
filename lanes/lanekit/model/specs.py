"""What a workload is, as plain data."""

from __future__ import annotations

Shape = tuple[int, ...]
