"""A lane: a named set of kernels on one framework."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from lanekit.devices import DEVICES
from lanekit.devices.base import Device
from lanekit.errors import Unsupported
from lanekit.kernel import Job, Kernel
from lanekit.kinds import KINDS
from lanekit.lazy import Array
from lanekit.options import shared_parser
from lanekit.precision import STORAGE
from lanekit.workload import Workload

Function = TypeVar("Function", bound=Callable[..., Any])
Setup = Callable[[Job], Kernel | Callable[..., Any]]


class Lane:
    """`system` names it in rows. `device` is "numpy", "torch", "tinygrad" or a Device subclass."""

    def __init__(self, system: str, device: str | type[Device] = "numpy") -> None:
        if not system:
            raise ValueError('a lane needs a name, as in Lane("mine")')
        if isinstance(device, str) and device not in DEVICES:
            raise ValueError(f"device is one of {', '.join(DEVICES)}, or a subclass of Device")
        self.system = system
        self._device = DEVICES[device] if isinstance(device, str) else device
        self._setups: dict[tuple[str, str], Setup] = {}
        self._options: list[tuple[tuple[str, ...], dict[str, Any]]] = []

    def kernel(
        self,
        kind: str,
        *,
        dtypes: Sequence[str] = ("f32",),
        name: str | None = None,
        note: str | None = None,
        math: str | None = None,
        layout: Mapping[str, Callable[[Array], Array]] | None = None,
        out: bool = False,
    ) -> Callable[[Function], Function]:
        """Register the function to time for `kind`. The keywords are those of Kernel."""

        def register(function: Function) -> Function:
            kernel = Kernel(function, name=name, note=note, math=math, layout=layout or {}, out=out)
            self.setup(kind, dtypes=dtypes)(lambda _: kernel)
            return function

        return register

    def setup(
        self, kind: str, *, dtypes: Sequence[str] = ("f32",)
    ) -> Callable[[Function], Function]:
        """Register an untimed function from a Job to a Kernel, or to a plain function to time."""
        if kind not in KINDS:
            raise ValueError(f"there is no kind {kind!r}; the kinds are {', '.join(KINDS)}")
        dtypes = (dtypes,) if isinstance(dtypes, str) else dtypes
        if not set(dtypes) <= set(STORAGE):
            raise ValueError(f"dtypes are among {', '.join(STORAGE)}, not {dtypes}")

        def register(function: Function) -> Function:
            for dtype in dtypes:
                if (kind, dtype) in self._setups:
                    raise ValueError(f"{self.system} already has a kernel for {kind} in {dtype}")
                self._setups[kind, dtype] = function
            return function

        return register

    def option(self, *flags: str, **settings: Any) -> None:
        """Add an option, as with argparse's `add_argument`. Set-up reads it from `job.options`."""
        self._options.append((flags, settings))

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run the command line, and exit."""
        from lanekit.cli import run

        caller = sys._getframe(1).f_globals.get("__file__", "")
        sys.exit(run(self, argv, Path(caller).resolve()))

    def _parser(self) -> ArgumentParser:
        parser = shared_parser(self.system)
        self._device.add_options(parser)
        for flags, settings in self._options:
            parser.add_argument(*flags, **settings)
        return parser

    def _covers(self, workload: Workload) -> bool:
        return (workload.kind.name, workload.dtype) in self._setups

    def _kernel_for(self, workload: Workload, options: Namespace, device: Device) -> Kernel:
        name, (kind, dtype, dims) = workload.name, workload.identity
        if not self._covers(workload):
            raise Unsupported(f"{self.system} has no kernel for {kind} in {dtype}")
        made = self._setups[kind, dtype](Job(name, kind, dtype, dims, options, device))
        if not isinstance(made, Kernel) and not callable(made):
            raise TypeError(f"set-up returned {type(made).__name__}, not a function or a Kernel")
        return made if isinstance(made, Kernel) else Kernel(made)
