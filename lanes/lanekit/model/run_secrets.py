"""The secrets that a run's contenders bring."""

import shlex
from dataclasses import replace

from lanekit.model.agent_messages import ForeignOutput
from lanekit.model.plan import Contender, Plan
from lanekit.model.redaction import (
    doubtful,
    hidden_among,
    hidden_variables,
    known_secrets,
    secrets_among,
    secrets_in,
)
from lanekit.model.scrubbing import Secrets
from lanekit.model.wire import Message


def unstored_variables(contender: Contender) -> list[str]:
    return hidden_variables(contender.env, contender.sweep.options if contender.sweep else ())


def secret_variables(contender: Contender, plan: Plan) -> list[str]:
    return [name for name in unstored_variables(contender) if not _shows(plan, contender.env[name])]


def _shows(plan: Plan, value: str) -> bool:
    """Whether the run shows the value anyway, as in a script's name, so it is no secret."""
    texts = [*plan.workloads]
    for contender in plan.contenders:
        texts += [*shlex.split(contender.written), contender.script or ""]
    return any(value in text for text in texts)


def secrets_of(plan: Plan) -> Secrets:
    """The contenders' secrets, together with those of this process."""
    values = list(known_secrets().values)
    for contender in plan.contenders:
        values += secrets_in(contender.env)
        values += doubtful(contender.env[name] for name in secret_variables(contender, plan))
        for words in (contender.arguments, contender.command or (), contender.box.via):
            values += secrets_among(words)
            values += doubtful(value for value in hidden_among(words) if not _shows(plan, value))
    return Secrets(values)


def without_secrets(message: Message, secrets: Secrets) -> Message:
    """What a producer printed is JSON, whose numbers and names must stay as they are."""
    if isinstance(message, ForeignOutput):
        return replace(message, text=secrets.from_json(message.text))
    return secrets.from_fields(message)
