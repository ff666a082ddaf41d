"""The two ways to launch assembly: natively on the CPU, or through tinygrad's runtime."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanekit.devices.base import Device
from lanekit.devices.instruments import Instrumented
from lanekit.devices.numpy.device import NumpyDevice
from lanekit.devices.routine import Routine, RoutineProfiler
from lanekit.devices.tinygrad.launcher import TinygradLauncher


class NativeDevice(NumpyDevice, Instrumented):
    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        self.info = replace(self.info, threads=1, detail="native")

    def meter(self) -> None:
        """A routine's memory is in no counter."""

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        if not isinstance(function, Routine):
            self.profiler = None
            return function
        call = function.bind(arguments)
        self.profiler = RoutineProfiler(function, "CPU", call)
        return lambda *_: call()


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
        if options.device.lower() not in ("auto", "cpu"):
            options.runtime = "tinygrad"
        return TinygradLauncher if options.runtime == "tinygrad" else cls
