"""One workload on a box's contenders: in turns if they can be alive together, or one by one."""

import time
from collections.abc import Callable, Container, Sequence
from functools import partial
from pathlib import Path

from lanekit.host import memo
from lanekit.model.agent_messages import Note, Rows
from lanekit.model.errors import NotMeasured
from lanekit.model.outcome import Outcome
from lanekit.model.plan import Plan, Round
from lanekit.model.seeds import fresh_seed
from lanekit.model.turn import LATENCY, METRICS
from lanekit.model.wire import Message
from lanekit.runner.contender import MEMO_FOLDER, RunningContender
from lanekit.runner.contention import Contention
from lanekit.runner.lineup import Lineup
from lanekit.runner.match import Match
from lanekit.runner.order import balanced_order
from lanekit.runner.parity import compare_parameters
from lanekit.runner.retries import run_with_retries
from lanekit.runner.spawning import CannotStart

Playing = Sequence[RunningContender]
Ending = Container[RunningContender]
Results = dict[RunningContender, Outcome]


class Matches:
    def __init__(
        self, plan: Plan, lineup: Lineup, folder: Path, send: Callable[[Message], None]
    ) -> None:
        self._lineup, self._send, self._memo = lineup, send, folder / MEMO_FOLDER
        self._plan = plan
        self._forgotten: set[str] = set()  # workloads whose references were removed
        self._contention = Contention(lambda text: send(Note(text)))
        self._seed = fresh_seed()  # one for all rounds, so that they need the same references

    def in_turns(self, workload: str, round_: Round, pass_: int, ending: Ending) -> Results:
        """The workers of `ending` are closed afterwards."""
        playing = self._lineup.playing(workload, round_)
        return self._concluded(workload, self._measure(playing, workload, round_, pass_, ending))

    def one_by_one(self, workload: str, round_: Round, pair: str) -> Results:
        """A foreign producer has no outcome here, for its output is sent as it is."""
        playing = self._lineup.playing(workload, round_)
        results: Results = {}
        for running in (playing[place] for place in balanced_order(len(playing), round_.number)):
            if running.contender.command:
                self._run_foreign(running, workload, round_, pair)
            else:
                results |= self._measure([running], workload, round_, 0, ending=[running])
        by_slot = {running: results[running] for running in playing if running in results}
        return self._concluded(workload, by_slot)

    def _concluded(self, workload: str, results: Results) -> Results:
        compare_parameters(list(results.values()))
        self._contention.notice(
            (running.contender.written, running.meta.get("threads"), outcome)
            for running, outcome in results.items()
        )
        timed = (running for running, outcome in results.items() if not outcome.lost)
        all_have_golden = all(running.histories[workload].golden for running in timed)
        # Once only: a kernel whose bits then change needs the references in every round.
        if all_have_golden and workload not in self._forgotten:
            memo.forget(self._memo, workload)
            self._forgotten.add(workload)
        return results

    def _measure(
        self, playing: Playing, workload: str, round_: Round, pass_: int, ending: Ending
    ) -> Results:
        match = partial(self._match, workload, round_, pass_)
        results = run_with_retries(workload, playing, match, ending)
        for running, outcome in results.items():
            for earlier, lost in outcome.withdrawn.items():
                running.settled.add(earlier)
                self._send(Rows([(running.slot, running.rows(earlier, Outcome(lost=lost)))]))
        return results

    def _match(self, workload: str, round_: Round, pass_: int, playing: Playing) -> Results:
        """One match, among those whose workers open and know the workload."""
        outcomes, workers, specs, paired = {}, {}, [], not self._lineup.no_turns
        for running in playing:
            try:
                workers[running], spec = running.open_for(workload)
            except NotMeasured as lost:
                outcomes[running] = Outcome(lost=lost)
            else:
                specs.append(spec)
                running.forget_other_builds()
                if paired:
                    workers[running].pause()  # it may just have been started again
        histories = [running.histories[workload] for running in workers]
        cycle = round_.number + pass_
        match = Match(list(workers.values()), paired, cycle, histories, self._contention.retakes())
        if self._plan.untimed:
            return outcomes | dict(zip(workers, match.check(specs, self._plan.untimed)))
        with_golden = [running for running in workers if running.histories[workload].golden]
        is_new = not any(history.pace.medians_ns for history in histories)
        # A resumed run that is open-ended never goes back to its round 0.
        is_first = round_.number == 0 or bool(self._plan.goal and is_new and not pass_)
        began = time.monotonic()
        match.prepare(specs, self._seed)
        budget_s = round_.budget_s
        if budget_s and not is_new:  # a costly set-up is worth more samples
            each_s = (time.monotonic() - began) / len(workers)
            budget_s = max(budget_s, min(each_s / 2, self._plan.budget_s))
        match.take_samples(budget_s, (LATENCY, round_.metric) if pass_ else METRICS)
        outcomes |= dict(zip(workers, match.finish(profile=is_first, with_snapshots=is_first)))
        # A module that a set-up imports shows only now whether it was edited.
        rebuilt = [running for running in workers if running.forget_other_builds()]
        if stale := [running for running in rebuilt if running in with_golden]:
            living = [running for running in workers if not outcomes[running].lost]
            for running in filter(living.__contains__, stale):
                running.close()  # it has been given what the other build compiled
            outcomes |= self._match(workload, round_, pass_, living)
        return outcomes

    def _run_foreign(
        self, running: RunningContender, workload: str, round_: Round, pair: str
    ) -> None:
        try:
            output = running.run_foreign(workload, pair, self._lineup.pairing(running, round_))
        except CannotStart as error:
            self._lineup.give_up(running, error)
            return
        if output.exit_status is None:
            running.settled.add(workload)
        self._send(output)
