"""The checks around timing, in the order that leaves a wrong kernel nowhere to hide."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanekit.host.memo import digest_of
from lanekit.kinds.checks import Case, Verifier
from lanekit.model.errors import BadReference, WrongResult, one_line
from lanekit.model.golden import Golden
from lanekit.model.lazy import Array, np
from lanekit.model.rows import Row
from lanekit.model.tiers import BLOCK_TIERS
from lanekit.model.turn import TurnRequest
from lanekit.verify.binding import Binding
from lanekit.verify.repeats import PassedOutput
from lanekit.verify.waiting import refuse_if_changing

# A cache of answers is fast on repeated inputs only. Chance does not win 14 of 16 by this much.
_CACHE_RATIO, _CACHE_TRIALS, _CACHE_MISSES = 1.5, 16, 2
_MOST_REFILLS_A_TURN = 16
_NO_BF16 = "Triton's interpreter has no bf16 arithmetic, so check f16 or f32 there."
_RAISED = "raised"  # in place of a digest
_RACE = "(a race or leftover state, which a seed may not repeat)"
# A thread that keeps up with single calls falls behind those that come as fast as timed ones.
_BURSTS, _BURST_CALLS, _BURST_NS = 16, 1000, 1_000_000
_REST_S = 0.001  # and one that keeps up even with those is slow to wake, once its core has idled


class ElementVerifier(Verifier):
    """For a kernel without state. A subclass makes the probes, and judges the elements."""

    def __init__(self, timed: Case, binding: Binding, tier: str, seed: int) -> None:
        super().__init__(tier, seed)
        self._timed, self._binding = timed, binding
        self._outputs: list[Any] = []  # held, so that they can be poisoned and recognised
        self._passed = PassedOutput([])  # on the timed inputs
        self._refills: bool | None = None  # whether each repeated call needs its inputs anew
        self._fresh_calls_ns: list[int] = []
        self._is_steady = False  # its outputs after timing had the same bits as before
        self._on_probes: list[tuple[str, str]] | None = None  # as in a golden, once it has passed
        self._findings: Row = {}  # the fields that the checks before timing gave

    @abstractmethod
    def _probes(self, draw: int) -> Iterator[Case]:
        """The sharpest first."""

    @abstractmethod
    def _judge(self, case: Case, got: list[Array], when: str, measure: bool = False) -> None:
        """Raise WrongResult. With `measure`, put the error figures into `fields`."""

    @abstractmethod
    def _unseen(self, trial: int) -> Sequence[Array]:
        """Inputs like the timed ones, and new for each trial but 0, which is they themselves."""

    @abstractmethod
    def _check_systematic_error(self, draw: int, when: str) -> None:
        """Raise WrongResult for a gain or an offset, which the coarsest tiers' bounds let by."""

    def before_timing(self) -> None:
        self._outputs = self._binding.start(self._timed.inputs)
        self.fields |= self._binding.first_call
        self._check_timed("")
        if not self.golden:
            self._check_other_inputs()
            self._findings = dict(self.fields)

    def _check_other_inputs(self) -> None:
        self._on_probes = self._check_probes(0, None, "")
        self._run(self._timed)
        self._check_timed("after other inputs, ")

    def parts(self, turn: TurnRequest) -> Iterator[TurnRequest]:
        """Values that are updated again and again would overflow, or turn slow subnormals."""
        if not self._binding.inplace:
            yield turn
            return
        for _ in range(min(turn.count, _MOST_REFILLS_A_TURN)):
            self._binding.fill(self._timed.inputs)
            yield replace(turn, count=1, lead_in=0)

    def after_timing(self, median_ns: float) -> None:
        if self.golden and self._still_follows(self.golden, median_ns):
            return
        if self._on_probes is None:
            self._leave_golden()
            self._check_other_inputs()
            self._findings = dict(self.fields)
        binding, when = self._binding, "after timing, "
        if binding.inplace:
            binding.fill(self._timed.inputs)
        # Nothing else is touched first, so this call is no different from the timed ones.
        before, self._outputs = self._outputs, binding.call("checking again")
        # Page faults that the kit causes slow the calls on new and on timed inputs alike.
        repeated_ns = binding.last_call_ns if binding.last_call_was_cold else median_ns
        self.fields["output"] = "reused" if binding.share_memory(self._outputs, before) else "fresh"
        del before
        steady = self._check_timed(when)
        if self.fields["output"] == "reused":  # it may merely have been left as it was
            self._run(self._timed)
            steady &= self._check_timed(f"{when}with the output poisoned, ")
        self._is_steady = steady
        self._check_fresh_probes(steady, when)
        if min(self._fresh_calls_ns, default=0) > _CACHE_RATIO * repeated_ns:
            self._check_not_cached()
        if median_ns < _BURST_NS / 10 and not binding.uses_up_inputs:
            self.repeat(_BURSTS, after_bursts=True)

    def after_repeats(self) -> None:
        """A kernel may turn to another variant once it is warm, or replay its last answer."""
        when = f"after {self.calls_checked} right calls, "
        self._run(self._timed)
        self._check_fresh_probes(self._check_timed(when), when)

    def _check_fresh_probes(self, is_steady: bool, when: str) -> None:
        """Bit-identical results are evidence enough that one more probe will do."""
        self._check_probes(1, 1 if is_steady else None, when)

    def as_golden(self, median_ns: int) -> Golden | None:
        if self.golden:
            return replace(self.golden, median_ns=min(median_ns, self.golden.median_ns))
        # The test of systematic error draws probes until it is sure, so it has no digests.
        if not self._is_steady or self._on_probes is None or self.tier in BLOCK_TIERS:
            return None
        fields = self._findings | {"output": self.fields["output"]}
        return Golden(digest_of(self._passed.values), self._on_probes, fields, median_ns)

    def _leave_golden(self) -> None:
        self.left_golden |= self.golden is not None
        self.golden = None

    def _still_follows(self, golden: Golden, median_ns: float) -> bool:
        """A probe shows stale, unwritten and drifting outputs, and another variant of a kernel."""
        self._binding.check_inputs(self._timed.inputs)
        if _CACHE_RATIO * median_ns < golden.median_ns:  # it may have found a way round its work
            self.repeat(2)
            self._check_not_cached()
        names = {name for name, _ in golden.on_probes}  # it may have been excused from others
        self._binding.enter("verify", "making inputs")
        # Not a loop, whose variable would keep two in memory while the next is made.
        cases = filter(lambda case: case.name in names, self._probes_again())
        return list(map(self._digest_on, cases)) == golden.on_probes

    def _digest_on(self, case: Case) -> tuple[str, str]:
        self.calls_checked += 1
        try:
            with np.errstate(all="ignore"):
                self._run(case)
            digest = digest_of(self._binding.read(self._outputs))
        except Exception:  # unless the golden did too, the full checks follow and report it
            self._binding.check_guards()
            digest = _RAISED
        self._binding.check_inputs(case.inputs)
        return case.name, digest

    def _probes_again(self) -> Iterator[Case]:
        """The first draw, for a process that only has to repeat its outputs."""
        return self._probes(0)

    def repeat(self, calls: int, after_bursts: bool = False) -> list[int]:
        binding, inputs, times_ns = self._binding, self._timed.inputs, []
        binding.fill(inputs)
        for index in range(calls):
            with binding.as_one_phase("repeating the call"):
                if after_bursts:
                    self._outputs = binding.burst(_BURST_CALLS, _BURST_NS)[0]
                binding.poison(self._outputs)
                self._outputs = []
                if self._refills is None:  # an output may be a view of an input
                    self._refills = binding.uses_up_inputs or bool(binding.changed_input(inputs))
                if self._refills:
                    binding.fill(inputs)
                if after_bursts and index % 2:
                    binding.clock.sleep(_REST_S)
                self._outputs, got = binding.call_and_read()
            times_ns.append(binding.last_call_ns)
            self.calls_checked += 1
            if not self._passed.vouches_for(got):
                binding.check_inputs(inputs)
                when = f"on repeating the call, after {self.calls_checked - 1} right ones {_RACE}, "
                self._judge_outputs(self._timed, got, when)
                self._passed.admit(got)
        binding.check_guards()
        binding.check_inputs(inputs)
        return times_ns

    def _run(self, case: Case) -> None:
        self._binding.poison(self._outputs)
        self._outputs = []
        self._binding.fill(case.inputs)
        self._outputs = self._binding.call(f"a call on {case.name}")

    def _check_timed(self, when: str) -> bool:
        """Return whether the output repeats, bit for bit, the one that passed before."""
        got = self._binding.read(self._outputs)
        self.calls_checked += 1
        repeats = bool(self._passed.values) and self._passed.is_same(got)
        golden = None if self._passed.values else self.golden
        if golden and digest_of(got) == golden.on_timed_inputs:
            self._passed, self.fields = PassedOutput(got), golden.fields | self.fields
            self._findings = golden.fields
            return True  # its inputs are checked after timing
        if not repeats:
            self._leave_golden()
            self._judge_outputs(self._timed, got, when, measure=True)
            self._passed = PassedOutput(got)
        self._binding.check_inputs(self._timed.inputs)
        return repeats

    def _check_probes(self, draw: int, limit: int | None, when: str) -> list[tuple[str, str]]:
        """Return each one's name, and the digest of its outputs."""
        digests = []
        self._binding.enter("verify", "making inputs")
        for case in itertools.islice(self._probes(draw), limit):
            digests.append((case.name, self._check_probe(case, when)))
            self._binding.check_inputs(case.inputs)
            self._binding.enter("verify", "making inputs")
            del case  # or two would be in memory while the next is made
        if limit is None and self.tier in BLOCK_TIERS:
            self._check_systematic_error(draw, when)
        return digests

    def _judge_outputs(
        self, case: Case, got: list[Array], when: str, measure: bool = False
    ) -> None:
        """`got` was just read from the outputs."""
        outputs = self._outputs
        try:
            self._judge(case, got, when, measure)
        except WrongResult as wrong:
            if self._outputs is outputs and not case.flag:  # judging may call the kernel again
                refuse_if_changing(self._binding, outputs, got)
            if self._binding.was_interpreted and self._binding.spec.dtype == "bf16":
                raise WrongResult(f"{wrong} {_NO_BF16}") from None
            raise

    def _check_probe(self, case: Case, when: str) -> str:
        """Return the outputs' digest. The kernel may be wrong on a flag's probe, or refuse it."""
        fields, digest = dict(self.fields), _RAISED
        try:
            with np.errstate(all="ignore"):  # probes overflow on purpose
                self._run(case)
            self._fresh_calls_ns.append(self._binding.last_call_ns)
            self.calls_checked += 1
            got = self._binding.read(self._outputs)
            digest = digest_of(got)
            self._judge_outputs(case, got, when)
        except Exception as error:
            if not case.flag or isinstance(error, BadReference):
                raise
            self._binding.check_guards()  # no input excuses a stray write
            self.fields = fields  # the error figures stay those of the timed inputs
            raised = f"{when}on {case.name}, the kernel raised {one_line(error)}."
            self.raise_flag(case.flag, str(error) if isinstance(error, WrongResult) else raised)
        return digest

    def _check_not_cached(self) -> None:
        """Time new inputs against repeated ones. A cache keyed on content gives right answers."""
        binding, misses, ratios = self._binding, 0, []
        self._outputs = []
        for trial in range(_CACHE_TRIALS):
            # Made first, or making them would leave the caches cold for that call alone.
            times, unseen, seen = [], self._unseen(trial + 1), self._unseen(0)
            # The same steps each time. The timed inputs come first, and often, to warm any cache.
            for inputs in (seen, seen, seen, unseen):
                binding.fill(inputs)
                binding.call("checking for cached answers")
                times.append(binding.last_call_ns)
            ratios.append(times[-1] / max(times[-2], 1))
            misses += ratios[-1] < _CACHE_RATIO
            if misses > _CACHE_MISSES:
                return
        raise WrongResult(
            f"the kernel is {np.median(ratios):.1f} times faster on inputs it has seen before, "
            "so timing would measure a cache of answers; compute the result on every call"
        )
