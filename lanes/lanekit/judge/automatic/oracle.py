"""The probes of one operation, and the verdict on a kernel's outputs for each."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from lanekit.judge.automatic.allowance import STRICT, Allowance, Style, allowance_for, sparse_terms
from lanekit.judge.automatic.bounds import Bounds, FloatBounds, IntegerBounds
from lanekit.judge.automatic.coverage import Coverage
from lanekit.judge.automatic.logits import Logits, find_logits, maskable
from lanekit.judge.automatic.operation import Group, Operation, sentinel_in
from lanekit.judge.automatic.probes import Domain, Inputs, Probe, Probes, Variation
from lanekit.judge.automatic.shifts import WatchedOutput, saturating
from lanekit.judge.automatic.sums import LONG, SHORT, find_sums
from lanekit.judge.automatic.trial import Trial
from lanekit.judge.blocks import LEVELS
from lanekit.model.dtypes import DTYPES, is_float
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec
from lanekit.model.tiers import BLOCK_TIERS, looser_tiers

_FEWEST_IN_A_REDUCTION = 16  # input elements for each output element
_MOST_KEPT_ELEMENTS = 1 << 21  # up to this total size, contenders share the reference's results
_MILD = (Style.GIVEN, Style.RANDOM, Style.ONE_SIGN)


def given_inputs(operation: Operation) -> Probe:
    return Probe("the given inputs", operation.timed, False, style=Style.GIVEN, is_made_up=False)


@dataclass(frozen=True)
class Verdict:
    failure: str | None = None  # where and by how much
    looser_tier: str | None = None  # a tier whose bounds the result would fit
    dropped: bool = False
    is_informative: bool = False  # the result is closer to the reference than zeros would be


class AutomaticOracle:
    """With `shared`, it caches the reference's results for the next contender."""

    def __init__(self, operation: Operation, tier: str, seed: int, shared: bool = False) -> None:
        self.operation, self._tier, self._seed = operation, tier, seed
        elements = sum(tensor.count for tensor in operation.spec.tensors)
        self._keeps = shared and elements <= _MOST_KEPT_ELEMENTS
        self._kept: dict[int, list[Probe | None]] = {}
        self._given_ranges: list[tuple[int, float]] = []
        self.timed = given_inputs(operation)
        with np.errstate(all="ignore"):
            expected = operation.exact(operation.timed)
            self._sentinels = [sentinel_in(y) if y.dtype.kind == "f" else 0.0 for y in expected]
            self._sums = find_sums(operation, expected)
            self._saturating = saturating(operation, expected)
            self._watched = WatchedOutput.of(operation, expected)
            self._first_checksum = _checksum(expected)
            given = self._trial(self.timed, expected).bounds
        self._given_ranges = [(bounds.unbounded, bounds.largest) for bounds in given]
        self.is_empty = not any(bounds.tensor.count for bounds in given)
        if not self.is_empty and all(bounds.unbounded == bounds.tensor.count for bounds in given):
            raise BadReference(
                "the reference gives no finite value on the given inputs, so it verifies "
                "nothing. Use inputs in its domain"
            )
        self._domain: Domain | None = None
        self._is_repeatable = False
        self.varies = False  # its outputs have been seen to depend on the inputs
        self.stuck: Sequence[Group] = ()  # inputs that the first draw could not change

    def probes(self, draw: int) -> Iterator[Probe | None]:
        """The probes, most sensitive first. None stands for one outside the reference's domain."""
        if not self._keeps:
            return self._drawn(draw)
        if draw not in self._kept:
            self._kept[draw] = list(self._drawn(draw))
        return iter(self._kept[draw])

    def coarse_probes(self, draw: int) -> Iterator[Probe]:
        """Probes for the test of systematic error, until one is outside the reference's domain."""
        rng = np.random.default_rng([self._seed, draw, LEVELS])
        probes = Probes(self.operation, rng, self._tier)
        domain = self._domain or Domain()
        while probe := self._in_domain("values of three bits", probes.coarse(domain)):
            yield probe
            del probe

    def judge(self, probe: Probe, got: Sequence[Array]) -> Verdict:
        with np.errstate(all="ignore"):
            trial = self._trial(probe)
            while outside := trial.outside(got):
                self._refuse_if_random(probe, trial)
                if trial.is_unsound and probe.is_made_up:
                    return Verdict(dropped=True)
                if not trial.widen(outside):
                    return Verdict(trial.failure(got), self._tier_that_fits(probe, trial, got))
        return Verdict(is_informative=any(2 * y.largest_error < y.largest for y in trial.bounds))

    def expected(self, probe: Probe) -> list[Array]:
        return [bounds.expected for bounds in self._trial(probe).bounds]

    def forget(self, probe: Probe) -> None:
        """Free what was computed for a probe that has been judged."""
        if not self._keeps:
            probe.trial.clear()

    def _drawn(self, draw: int) -> Iterator[Probe | None]:
        rng = np.random.default_rng([self._seed, draw])
        probes = Probes(self.operation, rng, self._tier)
        if draw == 0:  # finding the domain uses `rng`, so redo it to get the same probes each time
            self._domain = None
        coverage = Coverage(self.operation, self._in_domain, [self._seed, draw])
        if probes.can_vary:
            if (first := self._random(probes)) and draw == 0:
                coverage.start_from(first)
            yield first
            del first
        for case in self.operation.user_probes(rng):
            stated = Probe(case.name, case.inputs, False, style=Style.GIVEN, is_made_up=False)
            with np.errstate(all="ignore"):
                self._trial(stated, self._noting_change(self.operation.exact(stated.inputs)))
            coverage.credit(stated)
            yield stated
            del stated
        if draw == 0 or not self._domain:
            yield from coverage.probes()
        if draw == 0:
            self.stuck = coverage.stuck
        del coverage
        if any(self.operation.timed[index].size > 1 for index in self.operation.upstream.values()):
            name = "upstream gradients that follow the output"
            yield self._in_domain(name, probes.aligned(), Style.GIVEN)
        if not (probes.free and (domain := self._domain)) or domain.moves_only:
            for _ in range(2 if self._domain else 0):
                yield self._random(probes)
            return
        yield from self._variations(probes, domain)
        if domain.grows and self._logits and self._logits.index in domain.signed:
            yield from self._low_logits(self._logits)
            if masked := maskable(self._logits):
                yield from self._masked_logits(masked)

    def _variations(self, probes: Probes, domain: Domain) -> Iterator[Probe | None]:
        def probe(name: str, vary: Variation, style: Style, **details: Any) -> Probe | None:
            return self._in_domain(name, probes.make(domain, vary), style, **details)

        names = [tensor.name for tensor in self.operation.spec.inputs]
        long = [sums for sums in self._sums if sums.scales and sums.terms > SHORT]
        if long and (which := self.operation.largest_free) is not None:
            kept = min(sparse_terms(sums) / sums.terms for sums in long)
            vary = partial(probes.sparse, which, kept, min(map(sparse_terms, long)))
            yield probe(f"mostly zeros in {names[which]}", vary, Style.SPARSE, kept=kept)
        terms = max(sums.terms for sums in self._sums)
        is_reduction = any(sums.per_element >= _FEWEST_IN_A_REDUCTION for sums in self._sums)
        if domain.grows and (is_reduction or terms > SHORT):
            # Spikes in several rows would average out in one total.
            rows = 1 if min(tensor.count for tensor in self.operation.spec.outputs) < 8 else 16
            if terms <= LONG:
                yield probe("spikes", partial(probes.spiked, math.sqrt(terms), rows), Style.SPIKED)
            else:
                vary = partial(probes.spiked, terms, rows)
                rest = probes.halving_the_rest(terms)
                yield probe("spikes", vary, Style.DOMINATED, rest=rest)
        if domain.signed:
            yield probe("negative values", probes.negative, Style.ONE_SIGN)
        yield probe("tiny values", probes.tiny, Style.TINY)
        if not domain.grows:
            yield probe("tiny first and last values", probes.faint_ends, Style.RANDOM)
        # Enlarge one input at a time, or their products would be too ill-conditioned to judge.
        first, *others = probes.free
        for index in [first, *sorted(others, key=lambda i: -self.operation.timed[i].size)[:1]]:
            name = f"large first and last values in {names[index]}"
            yield probe(name, partial(probes.ends, index), Style.UNEVEN)
            if domain.grows:
                name = f"large values in {names[index]}"
                yield probe(name, partial(probes.large, index), Style.LARGE)
            if domain.grows and self.operation.spec.inputs[index].dtype == "f16":
                name = f"values in {names[index]} whose squares overflow float16"
                vary = partial(probes.overflowing_squares, index)
                yield probe(name, vary, Style.OVERFLOWING)
        if domain.grows and self._may_overflow_sums(probes):
            name = f"values in {names[first]} whose sum overflows float16"
            yield probe(name, probes.overflowing_sums, Style.OVERFLOWING)

    def _may_overflow_sums(self, probes: Probes) -> bool:
        """False if a matrix or a softmax's temperature could scale the values beyond float16."""
        first = probes.free[0]
        if self.operation.spec.inputs[first].dtype != "f16" or not self._watched or self._logits:
            return False
        return not probes.other_matrices or self._watched.response(first) is not None

    @cached_property
    def is_linear(self) -> bool:
        """Whether the operation is linear in its largest input, as a sum of products is."""
        which = self.operation.largest_free
        with np.errstate(all="ignore"):
            return bool(self._watched and which is not None and self._watched.is_linear_in(which))

    @cached_property
    def _logits(self) -> Logits | None:
        with np.errstate(all="ignore"):
            return find_logits(self._watched) if self._watched else None

    def _low_logits(self, logits: Logits) -> Iterator[Probe | None]:
        """A kernel that fails on very high logits, as in float16, is excused from very low ones."""
        with np.errstate(all="ignore"):
            depth = logits.depth()
        if not depth:
            return
        source = self.operation.spec.inputs[logits.index].name
        name = f"very high logits from {source}"
        if control := self._in_domain(name, logits.high(depth), Style.PEAKED, is_control=True):
            yield control
            del control
            name = f"very low logits (about {-depth.top:.0e}) from {source}"
            yield self._in_domain(name, logits.low(depth), Style.PEAKED)

    def _masked_logits(self, logits: Logits) -> Iterator[Probe]:
        name = f"the probe with -inf masks in {self.operation.spec.inputs[logits.index].name}"
        with np.errstate(all="ignore"):
            if not (inputs := logits.masked()):
                return
            probe = Probe(name, inputs, False, flag="no-masks", style=Style.GIVEN)
            self._trial(probe)  # run the reference before the kernel's outputs take memory too
        yield probe

    def _random(self, probes: Probes) -> Probe | None:
        """A random probe. The first call also finds the domain that later probes stay in."""
        for domain in [self._domain] if self._domain else probes.domains():
            name = "random signs and sizes" if domain.signed else "random values"
            if probe := self._in_domain(name, probes.make(domain, probes.random)):
                self._domain = domain
                return probe
        return None

    def _in_domain(
        self, name: str, inputs: Inputs, style: Style = Style.RANDOM, **details: Any
    ) -> Probe | None:
        probe = Probe(f"the probe with {name}", inputs, style=style, **details)
        with np.errstate(all="ignore"):
            if not (expected := self.operation.if_defined(inputs)):
                return None
            bounds = self._trial(probe, expected).bounds
        # A kernel may answer in the arguments' dtype where the reference uses a wider one.
        most = DTYPES[self.operation.spec.dtype].largest
        for output, (unbounded, largest) in zip(bounds, self._given_ranges):
            if self._ignores(probe, output.tensor):
                continue
            if output.unbounded > unbounded or output.largest > most >= largest:
                return None
        self._noting_change(expected)
        return probe

    def _noting_change(self, expected: list[Array]) -> list[Array]:
        self.varies = self.varies or _checksum(expected) != self._first_checksum
        return expected

    def _trial(self, probe: Probe, expected: list[Array] | None = None) -> Trial:
        if probe.trial:
            return probe.trial[0]
        operation = self.operation
        outputs = zip(operation.spec.outputs, expected or operation.exact(probe.inputs))
        bounds: list[Bounds] = [
            FloatBounds(tensor, y, sentinel, operation.rtol, operation.atol)
            if is_float(tensor.dtype)
            else IntegerBounds(tensor, y)
            for (tensor, y), sentinel in zip(outputs, self._sentinels)
        ]
        for output, (_, largest) in zip(bounds, self._given_ranges):
            output.usual = largest
        trial = Trial(
            operation,
            probe.inputs,
            bounds,
            self._allowances(probe, self._tier),
            seed=(self._seed, zlib.crc32(probe.name.encode())),
            rest=probe.rest,
            runs_natively=probe.style not in STRICT,
            is_coarse=self._tier in BLOCK_TIERS,
        )
        probe.trial.append(trial)
        return trial

    def _allowances(self, probe: Probe, tier: str) -> list[Allowance | None]:
        allowances: list[Allowance | None] = []
        for index, (tensor, sums) in enumerate(zip(self.operation.spec.outputs, self._sums)):
            is_judged = sums.scales or probe.style is not Style.SPARSE
            is_gradient = tensor.name in self.operation.gradients
            if index in self._saturating or (is_gradient and self._saturating):
                is_judged &= probe.style in _MILD  # a gradient goes where the index points
            is_judged &= not self._ignores(probe, tensor)
            terms = (sums, probe.style, probe.kept, is_gradient)
            allowance = allowance_for(tensor.dtype, tier, *terms)
            if tensor.name in self.operation.carried:
                in_f32 = allowance_for(tensor.dtype, "f32", *terms)
                allowance = replace(in_f32, inputs=allowance.inputs)
            allowances.append(allowance if is_judged else None)
        return allowances

    def _ignores(self, probe: Probe, output: TensorSpec) -> bool:
        """Extreme probes skip indices and gradients, because indices tie and gradients vanish."""
        is_extreme = probe.style in STRICT or bool(probe.flag)
        return is_extreme and (
            output.name in self.operation.gradients or not is_float(output.dtype)
        )

    def _tier_that_fits(self, probe: Probe, trial: Trial, got: Sequence[Array]) -> str | None:
        tiers = [tier for tier in looser_tiers(self._tier) if tier != "f16"]  # tf32 stands for f16
        return next((t for t in tiers if not trial.outside(got, self._allowances(probe, t))), None)

    def _refuse_if_random(self, probe: Probe, trial: Trial) -> None:
        """A random reference would seem very sensitive, and so let anything pass."""
        if self._is_repeatable:
            return
        for bounds, again in zip(trial.bounds, self.operation.exact(probe.inputs, again=True)):
            if not bounds.repeats(again):
                raise BadReference(
                    f"the reference is at fault, not the kernel: it gives two values of "
                    f"{bounds.tensor.name} for the same inputs. Pass its random numbers in as an "
                    "argument, or switch its dropout off"
                )
        self._is_repeatable = True


def _checksum(outputs: Sequence[Array]) -> list[int]:
    return [zlib.crc32(y.reshape(-1).view(np.uint8).data) for y in outputs]
