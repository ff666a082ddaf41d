"""Detects work that is still running after a call has returned."""

import contextlib
import statistics
from collections.abc import Sequence
from typing import Any

from lanekit.devices.arrays import framework_of, is_array
from lanekit.model.dtypes import same_bits
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.sliced import slices_of
from lanekit.verify.binding import Binding

_PAUSE_S, _PAUSE_IF_UNWRITTEN_S = 0.005, 0.1
# Each trial adds or subtracts a point. Noise rarely adds one, and never reaches the upper score.
_PROVEN, _CLEARED, _CLEARED_AFTER_NS = 8, -4, 500_000_000
_BURST_CALLS, _BURST_NS = 64, 20_000_000
_SLOWER_THAN_SETTLED, _SLOWER_THAN_A_COPY = 2, 4
# An honest first download can take this much longer, as a framework's threads wind down.
_NOISE_CALLS, _MOST_NOISE_NS = 8, 100_000
_READY_POLLS = 32
_PHASE = "checking that its work is awaited"
_DEVICE_REMEDY = (
    "set `asynchronous = True` on its Device, and implement `synchronize` or `wait_for_result` "
    "so that they wait for all of it"
)


def unfinished_work(binding: Binding, got: list[Array]) -> str | None:
    """For a wrong result: the cause, if the held outputs were still being written when read."""
    is_unwritten = any(not y.any() or np.isnan(y).any() for y in slices_of(got))
    binding.clock.sleep(_PAUSE_IF_UNWRITTEN_S if is_unwritten else _PAUSE_S)
    if all(map(same_bits, binding.read_held(), got)):
        return None
    remedy = "wait for its threads or queues before it returns"
    if not binding.device.is_built_in:
        remedy += f", or {_DEVICE_REMEDY}"
    return f"the kernel returns before its work is done: its output changed afterwards; {remedy}"


def refuse_if_download_works(binding: Binding) -> None:
    """A download that waits for a result, or computes it, gives right answers and false times."""
    if not (_reports_not_ready(binding) or _download_does_work_repeatedly(binding)):
        return
    raise WrongResult(
        f"the kernel returns before its work is done, and `download` waits for it or does it; "
        f"{_DEVICE_REMEDY}. If `download` only copies, do not serve uploaded values from a cache"
    )


def _reports_not_ready(binding: Binding) -> bool:
    """Ask the arrays if they are ready, which shows even work that is too short to time."""
    with binding.as_one_phase(_PHASE):
        began_ns = binding.clock.now_ns()
        for _ in range(_READY_POLLS):
            outputs = binding.burst(1, 0)[0]
            answers = {framework_of(y).is_ready(y) for y in outputs if is_array(y)}
            if False in answers:
                return True
            if True not in answers or binding.clock.now_ns() - began_ns > _BURST_NS:
                break
    return False


def _download_does_work_repeatedly(binding: Binding) -> bool:
    score, began_ns = 0, binding.clock.now_ns()
    while score < _PROVEN:
        score += 1 if _download_does_work(binding) else -1
        is_late = binding.clock.now_ns() - began_ns > _CLEARED_AFTER_NS
        if score <= _CLEARED or (score < 0 and is_late):
            return False
    return True


def _download_does_work(binding: Binding) -> bool:
    """Calls run back to back, as timed ones do, so whatever they leave undone adds up."""
    with binding.as_one_phase(_PHASE):
        outputs, times_ns = binding.burst(_BURST_CALLS, _BURST_NS)
        at_once_ns = _download_ns(binding, outputs)
        call_ns = statistics.median_high(times_ns)
        noise_ns = max(call_ns / 4, min(_NOISE_CALLS * call_ns, _MOST_NOISE_NS))
        if at_once_ns < noise_ns:
            return False
        again_ns = _download_ns(binding, outputs)
    copy_ns = _download_ns(binding, binding.overwritten(outputs))
    del outputs
    # A lazy result costs the same however late it is read.
    if at_once_ns > _SLOWER_THAN_A_COPY * copy_ns + noise_ns:
        with contextlib.suppress(Exception):  # `refill` may fill a cache; `upload` may refuse
            copy_ns = max(copy_ns, _download_ns(binding, binding.blank_outputs()))
        if at_once_ns > _SLOWER_THAN_A_COPY * copy_ns + noise_ns:
            return True
    outputs = binding.call(_PHASE)
    binding.clock.sleep(at_once_ns / 1e9)
    settled_ns = max(again_ns, copy_ns, _download_ns(binding, outputs))
    return at_once_ns > max(_SLOWER_THAN_SETTLED * settled_ns, settled_ns + noise_ns)


def _download_ns(binding: Binding, outputs: Sequence[Any]) -> int:
    began_ns = binding.clock.now_ns()
    binding.download(outputs)
    return binding.clock.now_ns() - began_ns
