"""The most memory that one call holds beyond its arguments.

That is what the call allocates, and its workspace. An array that the kernel keeps is workspace if
its set-up or its first call made it, or if calls write to it. One that was there before and is only
read, such as a weight in a closure, is an argument.
"""

import contextlib
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lanekit.devices import dynamo
from lanekit.devices.arrays import dtype_of
from lanekit.devices.introspection import held_by, imported_inside, packages_of
from lanekit.devices.meter import Block, Meter, Usage, bytes_in
from lanekit.model.lazy import np
from lanekit.model.trees import leaves
from lanekit.model.undo import Undo, undoing
from lanekit.verify.binding import Binding
from lanekit.verify.checks import Checks
from lanekit.workloads.call import Call

# Their allocations are in no counter that is read.
_UNCOUNTED = {
    "jax", "jaxlib", "tinygrad", "onnxruntime", "cupy", "mlx", "tensorflow", "tensorrt", "tvm",
    "numba", "ctypes", "cffi", "_cffi_backend",
}  # fmt: skip
_LEAST_HIDDEN = 1 << 20  # libraries keep a few small blocks of their own
_PHASE = "measuring its memory"


class HeldArrays:
    """The arrays that some roots hold just now. It keeps none of them alive."""

    def __init__(self, *roots: object) -> None:
        self._references = []
        for array in held_by(roots):
            with contextlib.suppress(TypeError):  # not every array takes a weak reference
                self._references.append(weakref.ref(array))

    def by_block(self, meter: Meter) -> dict[Block, Any]:
        alive = (reference() for reference in self._references)
        return {block: x for x in alive if (block := meter.block_of(x)) and block.size}


def _without_wide_twins(arrays: dict[Block, Any]) -> dict[Block, Any]:
    """A function that is also the reference may have made a float64 twin of what it keeps."""
    narrow = {tuple(x.shape) for x in arrays.values() if dtype_of(x) != "f64"}
    return {b: x for b, x in arrays.items() if dtype_of(x) != "f64" or tuple(x.shape) not in narrow}


def _apart_from(blocks: Iterable[Block], others: Iterable[Block]) -> list[Block]:
    others = list(others)
    return [block for block in blocks if not any(map(block.overlaps, others))]


class PeakMemory:
    """`earlier` are the arrays from before the kernel's set-up, or its runs as the reference."""

    def __init__(self, call: Call, earlier: HeldArrays | None) -> None:
        self._call, self._earlier, self._meter = call, earlier, call.device.meter()
        self._is_reference = call.device.is_callers and earlier is not None
        self._made = HeldArrays()  # by the set-up or the first call
        self._first_left = 0  # what the first call left allocated, beyond the arrays that it made

    def _held(self) -> HeldArrays:
        return HeldArrays(self._call.kernel, self._call.arguments)

    @contextlib.contextmanager
    def first_call(self) -> Iterator[None]:
        if not (meter := self._meter):
            yield
            return
        before, in_use, compilations = self._held(), meter.in_use(), dynamo.compilations()
        yield
        self._earlier, self._made = self._earlier or before, self._held()
        if in_use is not None and dynamo.compilations() == compilations:  # a compiler keeps its own
            made = bytes_in(_apart_from(self._made.by_block(meter), before.by_block(meter)))
            self._first_left = (meter.in_use() or 0) - in_use - made

    def measure(self, binding: Binding, checks: Checks) -> int | None:
        """It makes up to three calls. None if some of its memory cannot be counted."""
        call, meter = self._call, self._meter
        function = call.kernel.function
        packages = packages_of([function, call.arguments]) | imported_inside(function)
        if not meter or _UNCOUNTED & {name.partition(".")[0] for name in packages}:
            return None
        binding.held = []
        workspace, renews = self._workspace(meter, binding, checks)
        checks.fill(is_timed=True)
        # These stay alive, since torch warns if it frees a block that is older than its profile.
        held = self._held().by_block(meter)
        given = self._given(meter, binding)
        results: list[Block | None] = []

        def look(result: Any) -> None:
            arrays = (x for x in leaves(result, "out").values() if not np.isscalar(x))
            results.extend(map(meter.block_of, arrays))

        def without_collecting(undo: Undo) -> Usage | None:
            undo.append(gc.enable if gc.isenabled() else gc.disable)
            gc.disable()  # as in a timed call
            with binding.float_mode:
                return meter.measure(self._whole_call(binding, 1 + renews), look)

        binding.enter("call", _PHASE)
        usage = undoing(without_collecting)
        if usage is None or None in results:
            return None
        own = _apart_from(filter(None, results), given)
        fresh = _apart_from(own, held)
        if bytes_in(fresh) > usage.peak:  # another allocator made the result
            return None
        # A result that it reuses is held too, even if its values never change.
        reused = bytes_in(_apart_from(set(own) - set(fresh), workspace))
        hidden = self._first_left - usage.left  # in native code
        kept = max(0, bytes_in(workspace) - self._replaced_bytes(meter, held))
        passed = binding.passed_output_bytes
        return usage.peak + kept + reused + passed + hidden * (hidden >= _LEAST_HIDDEN)

    def _whole_call(self, binding: Binding, times: int) -> Callable[[], Any]:
        call, function, arguments = self._call, binding.function, self._call.arguments

        def run() -> Any:
            for _ in range(times):
                result = None
                result = call.both_passes() if call.is_backward else function(*arguments)
                binding.synchronize()
            return None if call.kernel.out else result

        return run

    def _given(self, meter: Meter, binding: Binding) -> list[Block]:
        return [x for *_, buffer in binding.last_given() if (x := meter.block_of(buffer))]

    def _workspace(
        self, meter: Meter, binding: Binding, checks: Checks
    ) -> tuple[list[Block], bool]:
        """Also whether each call replaces an array that it keeps. Two calls count that."""
        earlier = self._earlier.by_block(meter) if self._earlier else {}
        first = self._made.by_block(meter)
        made = _apart_from(_without_wide_twins(first) if self._is_reference else first, earlier)

        def kept() -> dict[Block, Any]:
            arrays = self._held().by_block(meter)
            return {x: arrays[x] for x in _apart_from(arrays, self._given(meter, binding))}

        if not _apart_from(blocks := list(kept()), made):
            return blocks, False
        checks.fill(is_timed=False)  # the same inputs would leave the same values
        before = kept()
        sums = {block: meter.checksum(array) for block, array in before.items()}
        binding.enter("call", _PHASE)
        with contextlib.suppress(Exception), binding.float_mode:  # it need not take these inputs
            self._whole_call(binding, 1)()
        after = kept()
        lasting = (block for block in after if block in before)
        used = [x for x in lasting if x in made or sums[x] != meter.checksum(after[x])]
        renewed = [block for block in after if block not in before]
        if binding.inplace:  # no call may get another's output, so the old and the new both count
            return used + renewed, False
        return used, bool(renewed)

    def _replaced_bytes(self, meter: Meter, held: Iterable[Block]) -> int:
        """Of the weights that it does not hold. Its repacked copy of those is an argument."""
        held = list(held)
        weights = ((x, meter.block_of(x)) for x in self._call.weight_buffers())
        return sum(x.nbytes for x, block in weights if block and _apart_from([block], held))
