"""The experiments which show that an operation may be judged a slice at a time."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

from lanekit.judge.automatic.agreement import agree
from lanekit.judge.automatic.noise import with_noise
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.oracle import AutomaticOracle
from lanekit.judge.automatic.probe import Probe
from lanekit.judge.automatic.repetition import Repeated, Repetition
from lanekit.judge.automatic.roles import Role, is_sorted, sentinel_in
from lanekit.judge.automatic.slices import Cut, Slices
from lanekit.model.dtypes import round_to
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np
from lanekit.model.resident import as_array, on_host
from lanekit.model.tiers import usual_tier

_NOISY = (Role.FREE, Role.WEIGHT, Role.SCALAR, Role.UPSTREAM)
_OUTLIER = 2.0**20  # enough to set off any limit on a whole tensor's norm or range
_CHANCE_ZEROS = 16


def find_slices(whole: Operation, cuts: Sequence[Cut], seed: int) -> Slices | None:
    """Large inputs of `whole` may be `Sliced`. The reference runs on all of them only natively."""
    for cut in (cut for cut in cuts if _may_be_repeated(whole, cut)):
        given = (x if i in cut.inputs else x[...] for i, x in enumerate(whole.timed))
        slices = Slices(cut, whole.spec, tuple(given), _sampled_rows(whole, cut))
        with np.errstate(all="ignore"), contextlib.suppress(BadReference):  # as on some slice
            if (
                not _has_a_pattern(whole, slices)
                and _ignores_another_row(slices.narrowed(whole), slices)
                and _passes_its_own_check(whole, slices, seed)
            ):
                return slices
    return None


def _may_be_repeated(whole: Operation, cut: Cut) -> bool:
    """False if a kernel may rely on the order of the rows, or on their indices being distinct."""
    for index in cut.inputs:
        if whole.roles[index] in (Role.FIXED, Role.ORDERED, Role.WEIGHT):
            return False
        if whole.roles[index] is Role.INTEGERS:
            firsts = whole.timed[index][...].reshape(cut.count, -1)[:, 0]
            if is_sorted(firsts) or len(np.unique(firsts)) == cut.count:
                return False
    return True


def _sampled_rows(whole: Operation, cut: Cut) -> Array:
    """Evenly spaced ones, and those with the extremes of integers, which set the probes' range."""
    rows = np.linspace(0, cut.count - 1, cut.rows).astype(np.int64)
    extremes = []
    for index in (i for i in cut.inputs if whole.roles[i] in (Role.INTEGERS, Role.MASK)):
        x = whole.timed[index][...].reshape(cut.count, -1)
        extremes += [int(on_host(x.min(1)).argmin()), int(on_host(x.max(1)).argmax())]
    extremes = list(dict.fromkeys(extremes))[: cut.rows]
    rows[np.linspace(0, cut.rows - 1, len(extremes)).astype(np.int64)] = extremes
    return rows


def _has_a_pattern(whole: Operation, slices: Slices) -> bool:
    """Whether zeros or masks lie as in a triangle or a band, which probes must leave in place."""
    rows, count = slices.sampled, slices.cut.count
    places: list[Array] = [(rows + step) % count for step in (0, 1, -1, count // 2)]
    for index in (i for i in slices.cut.inputs if whole.roles[i] in (*_NOISY, Role.SHARES)):
        here, *others = (_blanks(whole.timed[index][at]).reshape(len(at), -1) for at in places)
        after, before, far = ((here != y).sum(1) for y in others)
        if far.sum() > 2 * np.minimum(after, before).sum() + _CHANCE_ZEROS:
            return True
    return False


def _blanks(x: Array) -> Array:
    return as_array((x == 0) | (np.abs(x) >= sentinel_in(x)))


def _ignores_another_row(operation: Operation, slices: Slices) -> bool:
    """One more row in front moves all the others, and its values would show in any total."""
    cut, rng = slices.cut, np.random.default_rng(0)
    # Zeros or ones could hide how a row depends on its place.
    inputs = [
        round_to(with_noise(rng, x, gain=1 / 1.5), tensor.dtype) if role in _NOISY else x
        for x, role, tensor in zip(operation.timed, operation.roles, operation.spec.inputs)
    ]
    if not (expected := operation.if_defined(inputs)):
        expected = operation.if_defined(inputs := list(operation.timed))
    longer = replace(operation, spec=cut.spec_of(slices.spec, cut.rows + 1))
    more = [np.concatenate([x[-1:], x]) if i in cut.inputs else x for i, x in enumerate(inputs)]

    def enlarge(index: int, x: Array) -> None:
        if index in cut.inputs and operation.roles[index] in _NOISY:
            x[:1] *= _OUTLIER

    runs = [longer.if_defined(more), longer.if_defined(more, enlarge)]
    return bool(runs[0]) and all(agree(expected, [y[1:] for y in run]) for run in runs if run)


def _passes_its_own_check(whole: Operation, slices: Slices, seed: int) -> bool:
    """The reference at full size stands in for a kernel, on the given inputs and on each probe.

    That shows a limit on a count or a total which one slice never reaches, or a use of a maximum.
    """
    oracle = AutomaticOracle(slices.narrowed(whole), usual_tier(whole.spec), seed)
    repetition = Repetition(oracle, slices, seed)

    def agrees_on(case: Probe) -> bool:
        try:
            got = whole.native(case.inputs)
        except BadReference:
            return isinstance(case, Repeated) and not oracle.is_sound(case.parts[0])
        return not any(
            # The reference need not be right in its own dtypes, but must be so at both sizes.
            oracle.judge(probe, outputs).failure and _passes_natively(oracle, probe)
            for probe, _, outputs in repetition.cut_up(case, got)
        )

    return agrees_on(replace(oracle.timed, inputs=slices.given)) and all(
        agrees_on(case)
        for probe in filter(None, oracle.probes(0))
        for case in itertools.chain([repetition.repeated(probe)], repetition.variants(probe))
    )


def _passes_natively(oracle: AutomaticOracle, probe: Probe) -> bool:
    return not oracle.judge(probe, oracle.operation.native(probe.inputs)).failure
