"""`kind`: a user's own operation, defined by a plain reference."""

import inspect
import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from lanekit.devices.arrays import FRAMEWORKS
from lanekit.kinds.catalogue import KINDS
from lanekit.kinds.kind import Operand
from lanekit.kinds.registry import DEFINED, SHIPPED, SHIPPED_MODULES
from lanekit.kinds.specs import evaluate
from lanekit.model.dtypes import DTYPES, WORKLOAD_DTYPES, is_coded_float, is_float, is_quantised
from lanekit.model.lazy import deferred
from lanekit.workloads.user_kind.definition import Input, Output, UserKind, called, drawing_order

_workload = deferred("lanekit.workloads.user_kind.workload")  # a driver only parses names

Function = TypeVar("Function", bound=Callable[..., Any])


def kind(
    *,
    size: str,
    inputs: Mapping[str, str | Input],
    outputs: Mapping[str, str | Output] | None = None,
    flops: str | Callable[..., int] = "0",
    name: str | None = None,
    dtypes: Sequence[str] = WORKLOAD_DTYPES,
    inplace: Sequence[str] = (),
    probes: Callable[..., Iterable[Mapping[str, Any]]] | None = None,
    rtol: float = 0.0,
    atol: float = 0.0,
    library: str | None = None,
) -> Callable[[Function], Function]:
    """Define the workloads NAME_DTYPE_SIZE, with the decorated function as their reference.

    size: the names of the size's parts, as in "TxD". The reference may take any as parameters.
    inputs: each input's shape, such as "T,2*D", or an Input, in the order of the arguments.
    outputs: each output's shape, or an Output. By default the reference is run to find them.
    flops: an expression such as "5*T*D", or a function of the size's names. Without it, the
        rate is in bytes.
    name: the kind's name, by default the function's. It may replace an LLM or quantised kind.
    dtypes: those that its workloads may have.
    inplace: the inputs that the kernel updates. It gets them anew before every timed call.
    probes: a function of `rng` and the size's names that returns further probes, as a list of
        dicts with values for some of the inputs.
    rtol, atol: added to the bound, for a kernel that approximates on purpose.
    library: "numpy", "torch" or "jax", whose arrays the reference gets. By default, the one
        that it uses. NumPy's are decoded from any format that it lacks, and all from 4-bit
        ones: floats to floats, i4 to int8 and u4 to uint8. `rounded` quantises a NumPy array.
    """
    sizes = _size_names(size)
    declared = {key: Input(x) if isinstance(x, str) else x for key, x in inputs.items()}
    results = {key: Output(y) if isinstance(y, str) else y for key, y in (outputs or {}).items()}
    inplace, dtypes = _words(inplace), _words(dtypes)
    _check_tensors(declared, results, inplace)
    drawing_order(declared, sizes)  # which refuses a cycle
    if not dtypes or not set(dtypes) <= set(WORKLOAD_DTYPES):
        raise ValueError(f"dtypes are among {', '.join(WORKLOAD_DTYPES)}, not {dtypes}")
    if not (rtol >= 0 and atol >= 0 and rtol < 0.5 and atol < float("inf")):
        raise ValueError("rtol is from 0 to under 0.5, and atol is finite and not negative")
    if library not in (None, *FRAMEWORKS):
        raise ValueError(f"library is one of {', '.join(FRAMEWORKS)}, not {library!r}")
    if isinstance(flops, str):
        _check_expression(flops, sizes)

    def count_flops(*dims: int) -> int:
        named = dict(zip(sizes, dims))
        return int(evaluate(flops, named) if isinstance(flops, str) else called(flops, named))

    def define(reference: Function) -> Function:
        title = _kind_name(name or getattr(reference, "__name__", ""))
        _check_parameters(reference, list(declared), sizes)
        # Those that are updated in place come last, as a binding has them.
        ordered = dict(sorted(results.items(), key=lambda item: item[0] in inplace))
        home = SHIPPED if getattr(reference, "__module__", None) in SHIPPED_MODULES else DEFINED
        defined: UserKind = UserKind(
            name=title,
            summary=(inspect.getdoc(reference) or "").partition("\n")[0],
            dims=sizes,
            inputs=_operands(declared, sizes),
            outputs=_operands(ordered, sizes),
            find_outputs=None if results else lambda spec: _workload.find_outputs(defined, spec),
            flops=count_flops,
            dtypes=dtypes,
            inplace=inplace,
            compute_bound=None,
            copies=(7, 12),
            source=lambda: _workload.source_of(defined),
            reference=reference,
            declared=declared,
            probes=probes,
            rtol=rtol,
            atol=atol,
            library=library,
        )
        home[title] = defined
        return reference

    return define


def _words(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _size_names(size: str) -> tuple[str, ...]:
    names = tuple(size.split("x"))
    plain = all(name.isidentifier() and not keyword.iskeyword(name) for name in names)
    if not plain or len(set(names)) < len(names):
        raise ValueError(f'size is different names with x between them, as "TxD", not {size!r}')
    return names


def _kind_name(name: str) -> str:
    if not (name.isidentifier() and name.isascii()):
        raise ValueError(f"a kind's name has letters, digits and _, unlike {name!r}; pass name=")
    if any(name == built_in.name for built_in in KINDS):
        raise ValueError(f"{name} is a built-in kind; choose another name")
    return name


def _check_tensors(
    inputs: Mapping[str, Input], outputs: Mapping[str, Output], inplace: Sequence[str]
) -> None:
    tensors: list[tuple[str, object]] = [*inputs.items(), *outputs.items()]
    for name, tensor in tensors:
        if not isinstance(tensor, Input | Output):
            raise ValueError(
                f'{name} is a shape such as "T,D", an Input or an Output, not {tensor!r}'
            )
        if not name.isidentifier() or tensor.dtype not in (None, *DTYPES):
            raise ValueError(f"{name!r} needs a plain name, and a dtype among {', '.join(DTYPES)}")
        if isinstance(tensor, Input):
            _check_values(name, tensor)
    if not inputs or "out" in inputs:
        raise ValueError('a kind needs inputs, and none may be called "out"')
    if unknown := set(inplace) - set(inputs):
        raise ValueError(f"inplace names {unknown.pop()!r}; the inputs are {', '.join(inputs)}")
    if both := (set(inputs) & set(outputs)) - set(inplace):
        raise ValueError(f"{both.pop()!r} is an input and an output; rename one, or use `inplace`")


def _check_values(name: str, tensor: Input) -> None:
    dtype = tensor.dtype or "f32"
    if not (tensor.values or is_float(dtype) or is_quantised(dtype)):
        raise ValueError(f"{name} holds {dtype}, so it needs `values` to make them")
    if tensor.positive and (tensor.values or not (is_float(dtype) or is_coded_float(dtype))):
        raise ValueError(f"{name} is `positive`, which is for floats that have no `values`")
    if (tensor.positive or dtype == "e8m0") and not tensor.scale > 0:
        raise ValueError(f"{name} is positive, so its `scale` must be too")


def _check_parameters(
    reference: Callable[..., Any], inputs: list[str], sizes: Sequence[str]
) -> None:
    signature = inspect.signature(reference)
    names = list(signature.parameters)
    try:
        signature.bind(*inputs, **{name: 1 for name in names[len(inputs) :] if name in sizes})
    except TypeError as error:
        raise ValueError(f"the reference must take {', '.join(inputs)}: {error}") from None
    if any(ours != theirs and theirs in inputs for ours, theirs in zip(inputs, names)):
        raise ValueError(f"the reference must take its inputs in their order: {', '.join(inputs)}")


def _operands(tensors: Mapping[str, Input | Output], sizes: Sequence[str]) -> dict[str, Operand]:
    found = {}
    for name, tensor in tensors.items():
        extents = tuple(filter(None, "".join(tensor.shape.split()).split(",")))
        for extent in extents:
            _check_expression(extent, sizes)
        found[name] = Operand(extents, tensor.dtype)
    return found


def _check_expression(text: str, sizes: Sequence[str]) -> None:
    try:
        names = compile(text, "<size>", "eval").co_names
    except SyntaxError:
        names = (text,)
    if unknown := [name for name in names if name not in sizes]:
        raise ValueError(
            f"{unknown[0]!r} is not in the size {'x'.join(sizes)}; "
            f'write a shape with commas, as in "{sizes[0]},2*{sizes[-1]}"'
        )
