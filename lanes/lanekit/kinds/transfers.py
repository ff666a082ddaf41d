"""copy, upload, download and transfer. Nothing may change a bit."""

from __future__ import annotations

from collections.abc import Iterator

from lanekit.kinds.checks import Block, Case, Oracle, Reach
from lanekit.kinds.kind import Kind, Operand, spans
from lanekit.model.dtypes import DTYPES, decode
from lanekit.model.lazy import np
from lanekit.model.specs import Shape


def _same(case: Case) -> Iterator[Block]:
    (values,) = case.inputs
    return (Block(values[span].astype(np.float64)) for span in spans(len(values)))


def _any_bits(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    dtype = reach.dtype
    raw = np.frombuffer(rng.bytes(dims[0] * DTYPES[dtype].bytes), DTYPES[dtype].storage)
    with np.errstate(invalid="ignore"):
        x = decode(raw, dtype).copy()
    x[~np.isfinite(x)] = -0.0
    x[-1] = -0.0  # adding zero, or converting to an integer, would turn this into +0
    yield Case("random bits, subnormals among them", (x,))


def _moving(name: str, summary: str, source: str, target: str) -> Kind:
    return Kind(
        name=name,
        summary=summary,
        dims="e",
        inputs={"x": Operand("e", place=source)},
        outputs={"out": Operand("e", place=target)},
        flops=lambda e: 0,
        checks=Oracle(_same, lambda *_: 0.0, _any_bits, bitwise=True),
    )


COPY = _moving("copy", "within a device", "device", "device")
UPLOAD = _moving("upload", "host to device", "host", "device")
DOWNLOAD = _moving("download", "device to host", "device", "host")
TRANSFER = _moving("transfer", "device to a second device", "device", "peer")
