"""`versus evaluate` on many machines: one Evaluator for each GPU, as Ray actors.

On a cluster:    RAY_ADDRESS=auto python examples/ray_evaluator.py requests.jsonl --cpus 8
On this machine: python examples/ray_evaluator.py requests.jsonl --options '{"fit": "1GB"}'

In a training loop, after `ray.init`, keep one pool for all steps:

    with evaluators(count=4, cpus=8, fit="1GB") as pool:
        results = dict(evaluate(pool, [(name, problem, solution), ...]))

Each machine needs versus and torch. Only source text travels, so a solution is one file.
"""

import argparse
import contextlib
import json
import os
import site
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from versus import Evaluation, Evaluator

if __name__ == "__main__" and not os.environ.get("RAY_ADDRESS"):
    # Ray reads this on import, on Linux too. Otherwise it listens on every interface.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray
from ray.util import ActorPool

Request = tuple[Any, str, str]  # an id, a problem and a solution
BATCH = 8  # solutions that compile side by side, and are repeated together if their actor dies
FORM = 'Write one JSON object a line, in UTF-8, with "id", "problem" and "solution".'
# Or `ray.kill` would end the evaluator's janitor too, before that has removed its files.
SPARE_JANITOR = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}


@ray.remote(max_restarts=-1, max_task_retries=5, runtime_env=SPARE_JANITOR)
class Actor:
    def __init__(self, options: dict[str, Any]) -> None:
        self.evaluator = Evaluator(**options)

    def evaluate(self, batch: list[Request]) -> list[tuple[Any, Evaluation]]:
        results = self.evaluator.map(request[1:] for request in batch)
        return [(request[0], result) for request, result in zip(batch, results)]

    def close(self) -> None:
        self.evaluator.close()


@contextlib.contextmanager
def evaluators(count: int | None = None, cpus: int = 1, **options: Any) -> Iterator[ActorPool]:
    """`count` actors with `cpus` cores each: by default one for each GPU, or one on the CPU.

    Give `count` if training holds some of the GPUs. The options are those of `versus.Evaluator`.
    """
    if not ray.is_initialized():  # or Ray would start itself, with a dashboard
        raise RuntimeError("call ray.init first")
    total = ray.cluster_resources()
    gpus = int("GPU" in total and options.get("device") != "cpu")  # of each actor
    count = count or (int(total["GPU"]) if gpus else 1)
    if count * cpus > total.get("CPU", 0) or count * gpus > total.get("GPU", 0):
        # Ray would wait for them for ever.
        raise ValueError(f"Ray lacks {count * cpus} cores and {count * gpus} GPUs; ask for fewer")
    # Ray sets CUDA_VISIBLE_DEVICES, and OMP_NUM_THREADS, which is the default of `threads`. It
    # hides no cores, so each evaluator would otherwise compile as if it had the whole machine.
    options = {"jobs": max(2, cpus // 2), **options}
    sized = Actor.options(num_cpus=cpus, num_gpus=gpus)  # type: ignore[attr-defined]
    actors = [sized.remote(options) for _ in range(count)]
    try:
        yield ActorPool(actors)
    finally:
        ray.wait([actor.close.remote() for actor in actors], num_returns=count, timeout=5)
        for actor in actors:
            ray.kill(actor)


def evaluate(pool: ActorPool, requests: Iterable[Request]) -> Iterator[tuple[Any, Evaluation]]:
    """Yield each id with its result, as its batch ends. Paths are read on this machine."""
    # A problem costs each actor seconds at first, so a batch holds only one.
    groups = defaultdict[str, list[Request]](list)
    for name, problem, solution in requests:
        text = source_of(problem)
        groups[text].append((name, text, source_of(solution)))
    batches = [
        group[i : i + BATCH] for group in groups.values() for i in range(0, len(group), BATCH)
    ]
    for answers in pool.map_unordered(lambda actor, batch: actor.evaluate.remote(batch), batches):
        yield from answers


def source_of(given: str) -> str:
    """A path that cannot be read stays a path, and the evaluator's answer says what is wrong."""
    with contextlib.suppress(OSError, ValueError):
        if given.lower().endswith(".py") and os.path.isfile(path := os.path.expanduser(given)):
            return Path(path).read_text("utf-8-sig")
    return given


@contextlib.contextmanager
def local_ray(cpus: int | None) -> Iterator[None]:
    """A Ray that contacts nothing beyond this machine."""
    with tempfile.TemporaryDirectory(prefix="ray-") as home:
        # Even with usage statistics off, Ray asks the clouds' metadata servers where it runs,
        # unless its home has a cluster's configuration. No setting stops that.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        real_home = os.path.expanduser("~")
        os.environ.update(HOME=home, PYTHONUSERBASE=site.getuserbase())
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_enable_metrics_collection="0")
        # It would ask Google's metadata server about any TPU that it found.
        with ray.init("local", num_cpus=cpus, include_dashboard=False, resources={"TPU": 0}):
            os.environ["HOME"] = real_home
            yield


def parse(line: bytes) -> Request:
    match request := json.loads(line.decode("utf-8-sig")):
        case {"problem": str(problem), "solution": str() | None as solution}:
            return request.get("id"), problem, solution or ""
    raise ValueError('it has no string "problem" and "solution"')


def answer(name: Any, evaluation: Evaluation) -> None:
    print(json.dumps({"id": name, **asdict(evaluation)}), file=sys.__stdout__, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description="Judge and time KernelBench solutions on Ray.")
    parser.add_argument("file", nargs="?", type=Path, help="JSON lines; default: stdin")
    parser.add_argument("--actors", type=int, help="default: one for each GPU, or one on the CPU")
    parser.add_argument("--cpus", type=int, default=1, help="cores for each actor")
    parser.add_argument("--options", type=json.loads, default={}, help="Evaluator's, as JSON")
    given = parser.parse_args()

    requests, status = [], 0
    content = given.file.read_bytes() if given.file else sys.stdin.buffer.read()
    for number, line in enumerate(content.split(b"\n"), 1):
        try:
            requests += [parse(line)] if line.strip() else []
        except ValueError as error:
            feedback, status = f"Line {number} cannot be read: {error}. {FORM}", 2
            answer(id_in(line), Evaluation("error", flags=["bad-line"], feedback=feedback))

    sys.stdout = sys.stderr  # Ray prints its news, such as an actor's death, among the answers
    cpus = given.actors and given.actors * given.cpus
    cluster = ray.init() if os.environ.get("RAY_ADDRESS") else local_ray(cpus)
    with cluster, evaluators(given.actors, given.cpus, **given.options) as pool:
        for name, evaluation in evaluate(pool, requests):
            answer(name, evaluation)
    return status


def id_in(line: bytes) -> Any:
    with contextlib.suppress(ValueError, AttributeError):
        return json.loads(line).get("id")
    return None


if __name__ == "__main__":
    sys.exit(main())
