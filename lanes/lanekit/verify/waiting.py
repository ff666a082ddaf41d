"""Work that is still under way when a call is taken to have ended."""

from collections.abc import Sequence
from typing import Any

from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.statistics import median_of_samples
from lanekit.verify.binding import Binding, same_bits

_PAUSE_S, _PAUSE_IF_UNWRITTEN_S = 0.005, 0.1
# Each trial scores a point for or against. Noise would rarely win one, and never so many more.
_GUILTY, _CLEARED, _CLEARED_AFTER_NS = 8, -4, 500_000_000
_BURST_CALLS, _BURST_NS = 64, 20_000_000
_SLOWER_THAN_SETTLED, _SLOWER_THAN_A_COPY, _COPY_LATENCY_NS = 2, 8, 100_000
_FOR_A_DEVICE = (
    "set `asynchronous = True` on its Device, and implement `synchronize` or `wait_for_result` "
    "so that they wait for all of it"
)


def refuse_if_changing(binding: Binding, outputs: Sequence[Any], got: list[Array]) -> None:
    """For a wrong result: name the cause if `outputs` were still being written when read."""
    is_unwritten = any(not own.any() or np.isnan(own).any() for own in got)
    binding.clock.sleep(_PAUSE_IF_UNWRITTEN_S if is_unwritten else _PAUSE_S)
    if not all(map(same_bits, binding.read(outputs), got)):
        remedy = "wait for its threads or queues before it returns"
        if not binding.device.is_built_in:
            remedy += f", or {_FOR_A_DEVICE}"
        raise WrongResult(
            f"the kernel returns before its work is done: its output changed afterwards; {remedy}"
        ) from None


def refuse_if_download_works(binding: Binding) -> None:
    """A download that waits for a result, or computes it, gives right answers and false times."""
    score, began_ns = 0, binding.clock.now_ns()
    while score < _GUILTY:
        score += 1 if _download_works(binding) else -1
        is_late = binding.clock.now_ns() - began_ns > _CLEARED_AFTER_NS
        if score <= _CLEARED or (score < 0 and is_late):
            return
    raise WrongResult(
        f"the kernel returns before its work is done, and `download` waits for it; {_FOR_A_DEVICE}"
    )


def _download_works(binding: Binding) -> bool:
    """Calls run back to back, as timed ones do, so whatever they leave undone adds up."""
    with binding.as_one_phase("checking that its work is awaited"):
        outputs, times_ns = binding.burst(_BURST_CALLS, _BURST_NS)
        at_once_ns = _download_ns(binding, outputs)
        if at_once_ns < len(times_ns) * median_of_samples(times_ns) / 4:
            return False
        again_ns = _download_ns(binding, outputs)
    copy_ns = max(again_ns, _download_ns(binding, binding.overwritten(outputs)))
    if at_once_ns > _SLOWER_THAN_A_COPY * copy_ns + _COPY_LATENCY_NS:  # as a lazy result is, too
        return True
    del outputs
    outputs = binding.call("checking that its work is awaited")
    binding.clock.sleep(at_once_ns / 1e9)
    return at_once_ns > _SLOWER_THAN_SETTLED * max(copy_ns, _download_ns(binding, outputs))


def _download_ns(binding: Binding, outputs: Sequence[Any]) -> int:
    began_ns = binding.clock.now_ns()
    binding.download(outputs)
    return binding.clock.now_ns() - began_ns
