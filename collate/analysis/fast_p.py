"""KernelBench's score: the share of problems that are right, and over p times as fast as torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from collate.analysis.columns import Column
from collate.analysis.compare import compare, widest_bounds
from collate.analysis.join import Cell
from collate.analysis.totals import SLOW_CALLS
from collate.read.gaps import missing_shards
from collate.read.streams import Stream
from lanekit.model.problems import KERNELBENCH_OPTIONS, TORCHS_MATH
from lanekit.model.rows import Row
from lanekit.model.turn import KERNEL

THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)  # those of KernelBench's own analysis
_TF32_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")

Bounds = tuple[float, float]  # on a speed-up


@dataclass
class FastP:
    """Each problem has bounds on its speed-up. They are both 0 unless it may be right."""

    dtype: str
    bounds: list[Bounds] = field(default_factory=list)
    by_latency: int = 0  # problems on which one side has no device time

    def above(self, p: float) -> int:
        return sum(low > p for low, _ in self.bounds)

    def undecided(self, p: float) -> int:
        return sum(low <= p < high for low, high in self.bounds)


def speed_up(cell: Cell, base: Cell) -> Bounds | None:
    """The 95% interval, narrowed by what no noise could explain. None if there is no ratio."""
    comparison = compare(cell, base)
    if not comparison.ratio:
        return None
    least, most = (0.0, inf) if SLOW_CALLS in comparison.marks else widest_bounds(cell, base)
    least, most = max(least, comparison.low or 0), min(most, comparison.high or most)
    return 1 / most, 1 / least if least else inf


def is_meant_as_kernelbench(columns: Sequence[Column]) -> bool:
    return any(column._first.config.get("math") == TORCHS_MATH for column in columns)


def on_its_terms(
    columns: Sequence[Column], baseline: Sequence[Column], workloads: set[str], metric: str
) -> FastP | str:
    """An empty score, or the first way in which the rows depart from KernelBench's terms."""
    specs = (
        spec
        for stream in _with_workers([*columns, *baseline])
        for spec in stream.checked("workload_specs", list)
    )
    problems = [spec.get("problem") or {} for spec in specs if spec["name"] in workloads]
    return next(_departures(columns, baseline, problems, metric), "") or FastP(problems[0]["dtype"])


def _departures(
    columns: Sequence[Column], baseline: Sequence[Column], problems: list[Row], metric: str
) -> Iterator[str]:
    everything = [stream for column in (*columns, *baseline) for stream in column._streams]
    streams = _with_workers([*columns, *baseline])
    if not (_with_workers(columns) and _with_workers(baseline)):
        yield "a contender did not start"
    if any(stream.detail("device_type", str) != "cuda" for stream in streams):
        yield "it did not run on a CUDA or ROCm GPU"
    if any(column.system != "torch" for column in baseline):
        yield "the baseline is not torch"
    for column in (*baseline, *columns):
        for stream in _with_workers([column]):
            yield from (f"{column.name} ran with {option}" for option in _other_options(stream))
    if len({stream.detail("device", str) for stream in streams}) > 1:
        yield "it ran on more than one kind of GPU"
    if any(problem.get("settings") for problem in problems):
        yield "--set or --fit changed the problems' sizes"
    if len(dtypes := {problem.get("dtype") for problem in problems}) != 1 or None in dtypes:
        yield "the problems were not cast to one dtype"
    if any(missing_shards(everything)):
        yield "shards are missing"
    if metric != KERNEL:
        yield "it is not ranked by device time"


def _with_workers(columns: Sequence[Column]) -> list[Stream]:
    """The others only say that a contender is absent, or why a run ended."""
    return [stream for column in columns for stream in column._streams if stream.config]


def _other_options(stream: Stream) -> Iterator[str]:
    config = stream.config
    # KernelBench's baselines are eager or compiled.
    modes = ("eager", "compile") if stream.system == "torch" else ("eager",)
    allowed = {name: (value,) for name, value in KERNELBENCH_OPTIONS.items()}
    for name, values in {**allowed, "protocol": ("adaptive",), "mode": modes}.items():
        if config.get(name) not in values:
            yield f"--{name} {config[name]}" if name in config else f"no --{name}"
    yield from (name for name in _TF32_OVERRIDES if name in config)
