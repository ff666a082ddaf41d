"""What a lane script has declared, and the same once its command line is parsed."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lanekit.authoring.kernel import Constants, Job, Kernel
from lanekit.authoring.options import NOT_RECORDED, add_problem_options, settings_of, shared_parser
from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.host.threads import usual_threads
from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.registry import Registry
from lanekit.kinds.specs import WorkloadName
from lanekit.model.errors import Unsupported
from lanekit.model.specs import WorkloadSpec

if TYPE_CHECKING:
    from lanekit.authoring.assembly import Assembly

Setup = Callable[[Job], Kernel | Callable[..., Any]]


@dataclass(frozen=True)
class LaneDefinition:
    system: str
    device: type[Device]
    kinds: Registry = field(default_factory=lambda: Registry(KINDS))
    setups: dict[tuple[str, str], Setup] = field(default_factory=dict)  # by kind and dtype
    options: list[tuple[tuple[str, ...], dict[str, Any]]] = field(default_factory=list)
    assemblies: list[Assembly] = field(default_factory=list)
    takes_problems: bool = False

    def covers(self, spec: WorkloadSpec | WorkloadName) -> bool:
        return (spec.kind, spec.dtype) in self.setups

    def configure(self, argv: Sequence[str] | None) -> ConfiguredLane:
        return ConfiguredLane(self, self.parser().parse_intermixed_args(argv))

    def parser(self) -> ArgumentParser:
        parser = shared_parser(self.system)
        self.device.add_options(parser)
        if self.takes_problems:
            add_problem_options(parser)
        for flags, settings in self.options:
            parser.add_argument(*flags, **settings)
        if self.assemblies:
            parser.set_defaults(device=self.assemblies[0].usual_device)
        return parser


class ConfiguredLane:
    """Keeps the raw options private, and passes them only to the user's hooks and set-ups."""

    def __init__(self, definition: LaneDefinition, options: Namespace) -> None:
        self.definition, self._options = definition, options
        self.has_threads_option = options.threads is not None
        options.threads = options.threads or usual_threads()
        self.device_type = definition.device.for_options(options)
        options.timeout = options.timeout or self.device_type.default_timeout_s(options)
        self.settings = settings_of(options)

    def instead_of_workloads(self) -> int | None:
        return self.device_type.instead_of_workloads(self._options)

    def open_device(self) -> Device:
        return self.device_type(self._options)

    def recorded_options(self) -> dict[str, object]:
        """The options that tell one configuration from another, a lane's own among them."""
        return {
            name: value if isinstance(value, str | int | None) else str(value)
            for name, value in vars(self._options).items()
            if name not in NOT_RECORDED
        }

    def kernel_for(
        self, spec: WorkloadSpec, device: Device, phases: Phases, constants: Constants
    ) -> Kernel:
        lane = self.definition
        if not lane.covers(spec):
            raise Unsupported(f"{lane.system} has no kernel for {spec.kind} in {spec.dtype}")
        job = Job(
            spec.name, spec.kind, spec.dtype, spec.dims, self._options, device, phases, constants
        )
        kernel = lane.setups[spec.kind, spec.dtype](job)
        if isinstance(kernel, Kernel):
            return kernel
        if not callable(kernel):
            raise TypeError(f"set-up returned {type(kernel).__name__}, not a function or a Kernel")
        return Kernel(kernel)
