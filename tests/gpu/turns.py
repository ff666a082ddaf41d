"""turns.py WORKLOAD ROUNDS: rows of a lane, itself, and itself with 2% more work, in paired turns.

These are the matches of `versus run`, without the libraries that it needs for its report.
"""

import contextlib
import os
import sys
from functools import partial
from pathlib import Path

from lanekit.host.cpu import default_threads
from lanekit.host.janitor import Janitor
from lanekit.model.rows import Pairing, to_line
from lanekit.runner.launcher import Launcher
from lanekit.runner.match import Match
from lanekit.runner.process import WorkerProcess
from lanekit.runner.spawning import worker_environment
from lanekit.runner.supervisor import Supervisor

LANE = Path(__file__).with_name("repeating_lane.py")
TIMES = {"base": 50, "same": 50, "slowed": 51}


def play_round(supervisors, workload, run, number, rounds):
    workers = [own.start() for own in supervisors]  # they import side by side
    specs = [own.open_for(workload)[1] for own in supervisors]
    for worker in workers:
        worker.pause()
    histories = [own.histories[workload] for own in supervisors]
    outcomes = Match(workers, True, number, histories).play(specs, seed=0)
    for slot, (own, outcome, label) in enumerate(zip(supervisors, outcomes, TIMES)):
        pairing = Pairing(
            run=run,
            round=number,
            rounds=rounds,
            slot=slot,
            box=None,
            contender=label,
            mode="turns",
            reason=None,
        )
        rows = [
            own.begin_stream([workload], pairing),
            *own.rows(workload, outcome, f"{run}-{number}"),
        ]
        os.write(1, b"".join(map(to_line, rows)))
        own.close()


def main(workload, rounds):
    with contextlib.ExitStack() as stack:
        janitor, supervisors = stack.enter_context(contextlib.closing(Janitor())), []
        for label, times in TIMES.items():
            flags = ["--device", "cuda", "--budget", "0.4", "--label", label, "--times", str(times)]
            environment = worker_environment(default_threads())
            launch = partial(
                WorkerProcess, Launcher([sys.executable, LANE, *flags], environment, janitor)
            )
            supervisors.append(Supervisor(launch, [workload]))
            stack.callback(supervisors[-1].close, 0.5)
        run = os.urandom(6).hex()
        for number in range(rounds):
            play_round(supervisors, workload, run, number, rounds)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
