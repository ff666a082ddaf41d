"""The two ways to launch assembly: natively on the CPU, or through tinygrad's runtime."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.base import Device, Span
from lanekit.devices.numpy.device import NumpyDevice
from lanekit.devices.routine import Routine


class NativeDevice(NumpyDevice):
    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        self.info = replace(self.info, threads=1, detail="native")
        self._routine: Routine | None = None

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        self._routine = function if isinstance(function, Routine) else None
        if self._routine is None:
            return function
        call = self._routine.bind(arguments)
        return lambda *_: call()

    def profile(self, call: Callable[[], object]) -> list[Span] | None:
        if self._routine is None:
            return None
        began = time.perf_counter_ns()
        call()
        return [Span(self._routine.name, "kernel", "CPU", began, time.perf_counter_ns() - began)]

    def kernel_sources(self) -> dict[str, str]:
        return self._routine.listing() if self._routine else {}


class AssemblyDevice(NativeDevice):
    """The device of `Lane(..., device="asm")`."""

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--runtime",
            choices=("native", "tinygrad"),
            default="native",
            help="what launches CPU code; GPU code always goes through tinygrad",
        )

    @classmethod
    def for_options(cls, options: Namespace) -> type[Device]:
        from lanekit.devices.tinygrad.launcher import TinygradLauncher

        if options.device.lower() not in ("auto", "cpu"):
            options.runtime = "tinygrad"
        return TinygradLauncher if options.runtime == "tinygrad" else cls
