"""The options that several commands share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from typer import BadParameter, Option

from collate.render.formats import Format
from versus.commands.gating import GateMode
from versus.runs.options import LIMITS


def _refuse_nan(value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise BadParameter("nan is not a number.")
    return value


def number_option(metavar: str, least: float, most: float, help: str) -> Any:
    """A float in a range. NaN passes Typer's own range check, and would switch a gate off."""
    return Option(min=least, max=most, metavar=metavar, help=help, callback=_refuse_nan)


FormatOption = Annotated[
    Format | None,
    Option(
        "--format",
        metavar="FORMAT",
        help=f"{', '.join(f.value for f in Format)}. Default: by -o's suffix, or table.",
    ),
]


OutputOption = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="Write here, not to stdout.")
]


BaselineOption = Annotated[
    str | None, Option(metavar="NAME", help="A column's label. Default: the first.")
]


MetricOption = Annotated[
    str | None,
    Option(metavar="NAME", help="latency_ns (default), kernel_ns, dispatch_ns or pipeline_ns."),
]


MarginOption = Annotated[float, number_option("PERCENT", 0, 1000, "Times this close are the same.")]


StrictOption = Annotated[bool, Option("--strict", help="Refuse input that draws any warning.")]


ExplainOption = Annotated[
    bool, Option("--explain", help="Say what bounds each result, and its top kernels.")
]


GateOption = Annotated[
    float | None,
    number_option(
        "PERCENT", 0, 1e6, "Exit 1 if a result is wrong, lost or surely this much slower."
    ),
]


GateModeOption = Annotated[
    GateMode | None,
    Option(
        "--gate",
        metavar="MODE",
        help="With --fail-if-slower, an undecided gate exits 0 (lenient, the default) or 1 "
        "(strict). bisect exits 125 on whatever is neither passed nor surely slower.",
    ),
]


ViaOption = Annotated[
    str | None,
    Option(
        metavar="COMMAND",
        help="A launcher that passes stdin and stdout, such as 'srun -n 1 --gres=gpu:1'.",
    ),
]


ConfigOption = Annotated[Path | None, Option(metavar="FILE", help="Default: ./versus.toml.")]


StallOption = Annotated[
    float,
    number_option("SECONDS", *LIMITS["stall"], "Give up on a remote box that is silent this long."),
]


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    form: FormatOption = None
    output: OutputOption = None
    baseline: BaselineOption = None
    metric: MetricOption = None
    margin: MarginOption = 1.0
    explain: ExplainOption = False
    strict: StrictOption = False
    fail_if_slower: GateOption = None
    gate: GateModeOption = None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer takes only flat parameters, so spread each dataclass parameter into its fields."""
    groups: dict[str, Any] = {}
    flat: list[Parameter] = []
    for name, parameter in signature(command, eval_str=True).parameters.items():
        if not is_dataclass(parameter.annotation):
            flat.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
            continue
        group = groups[name] = parameter.annotation
        hints = get_type_hints(group, include_extras=True)
        flat += [
            Parameter(
                own.name, Parameter.KEYWORD_ONLY, default=own.default, annotation=hints[own.name]
            )
            for own in fields(group)
        ]

    @functools.wraps(command)
    def spread(**arguments: object) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{own.name: arguments.pop(own.name) for own in fields(group)})
        command(**arguments)

    spread.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return spread
