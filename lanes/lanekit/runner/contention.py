"""Other programs on the machine: waiting them out, and saying so where that does not help."""

from collections.abc import Callable, Iterable

from lanekit.model.outcome import Outcome
from lanekit.model.turn import LATENCY
from lanekit.timing.sampler import Retakes

_PATIENCE_NS = 1_000_000_000  # for one workload


class Contention:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell, self._are_busy, self._told = tell, False, False

    def retakes(self) -> Retakes:
        """No turn is taken again while doing so has not helped, since it would only cost time."""
        return Retakes(0 if self._are_busy else _PATIENCE_NS)

    def notice(self, outcomes: Iterable[tuple[str, int | None, Outcome]]) -> None:
        """Each outcome comes with its contender's name and threads."""
        crowded = [(name, threads) for name, threads, outcome in outcomes if _is_crowded(outcome)]
        self._are_busy = bool(crowded)
        if crowded and not self._told:
            name, threads = crowded[0]
            remedy = ", or use --threads 1" if threads and threads > 1 else ""
            self._tell(
                f"warning: another program keeps taking {name}'s cores, and taking turns again "
                f"did not help, so expect wide intervals. Stop that program{remedy}."
            )
            self._told = True


def _is_crowded(outcome: Outcome) -> bool:
    turns = outcome.measured[LATENCY].turns if LATENCY in outcome.measured else []
    return 2 * sum(turn.is_disturbed for turn in turns) > len(turns)
