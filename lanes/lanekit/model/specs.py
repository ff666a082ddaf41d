"""What a workload is, as plain data."""

import math
from dataclasses import asdict, dataclass, field

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: Shape
    dtype: str
    role: str  # input or output
    place: str = "device"  # or host, or peer: a second device

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ProblemSpec:
    """The `problem` of a KernelBench problem's rows."""

    name: str
    digest: str | None = None  # of its file and settings; None if it could not be sized
    settings: dict[str, object] = field(default_factory=dict)  # from --set and --fit
    fit_bytes: int | None = None
    dtype: str | None = None  # that it was cast to


def settings_text(settings: dict[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


@dataclass(frozen=True)
class WorkloadSpec:
    """A lane makes this from a name. Whoever gets it needs no definition of the kind."""

    name: str
    kind: str
    dtype: str
    dims: Shape
    tensors: tuple[TensorSpec, ...]  # the inputs first
    flops: int
    moved_bytes: int
    host_bytes: int  # the memory that a worker needs
    compute_bound: bool  # its rate reads best in FLOP/s, not bytes/s
    digest: str  # of the kind's definition
    problem: ProblemSpec | None = None
    device_bytes: int | None = None  # what a worker needs on a device with memory of its own

    @property
    def identity(self) -> tuple[str, str, Shape]:
        """The same for every spelling of the name, such as 1k and 1024."""
        return self.kind, self.dtype, self.dims

    @property
    def chosen_sizes(self) -> str:
        """The sizes that --set or --fit gave a problem, in words. Empty if none was changed."""
        if not (self.problem and self.problem.settings):
            return ""
        settings = settings_text(self.problem.settings)
        shapes = ["x".join(map(str, x.shape)) for x in self.inputs if x.name != "weights"]
        inputs = ", ".join(filter(None, shapes))
        return f"{settings}, with inputs of {inputs}" if inputs else settings

    @property
    def row_fields(self) -> dict[str, object]:
        """For each of its rows, measured or not."""
        return {"problem": asdict(self.problem)} if self.problem else {}

    def about(self, output: TensorSpec, fault: str) -> str:
        """`fault`, with the output's name if there are several."""
        return fault if len(self.outputs) == 1 else f"in {output.name!r}, {fault}"

    @property
    def inputs(self) -> list[TensorSpec]:
        return [tensor for tensor in self.tensors if tensor.role == "input"]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [tensor for tensor in self.tensors if tensor.role == "output"]

    @property
    def crosses_link(self) -> bool:
        return any(tensor.place != "device" for tensor in self.tensors)


@dataclass(frozen=True)
class Unresolved:
    """A name for which a worker has no spec."""

    name: str
    cause: str
    has_kind: bool  # the lane knows its kind, so `cause` explains the rest of the name
