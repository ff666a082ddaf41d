"""run.json: a run's plan and contenders, without their secrets."""

import json
from dataclasses import asdict, replace
from functools import partial

from lanekit.model.plan import Contender, Plan
from lanekit.model.redaction import REDACTED, words_without_secrets
from lanekit.model.run_secrets import unstored_variables
from lanekit.model.wire import with_type

_FORMAT = "accy.versus.run/1"


def stored_form(contender: Contender) -> Contender:
    cleaned = partial(words_without_secrets, env=contender.env)
    return replace(
        contender,
        env=contender.env | dict.fromkeys(unstored_variables(contender), REDACTED),
        arguments=cleaned(contender.arguments),
        command=contender.command and cleaned(contender.command),
        box=replace(contender.box, via=tuple(cleaned(contender.box.via))),
    )


def to_manifest(plan: Plan) -> str:
    entries = []
    for contender in plan.contenders:
        fields = asdict(stored_form(contender))
        box, files = fields["box"], fields.pop("files")
        entries.append({"contender": {**fields, "box": box["name"]}, "box": box, "files": files})
    stored_plan = asdict(replace(plan, contenders=[]))
    return json.dumps({"format": _FORMAT, "plan": stored_plan, "entries": entries}, indent=1)


def from_manifest(text: bytes) -> Plan:
    """Raise ValueError unless it is in the format that this version reads."""
    try:
        manifest = json.loads(text)
        if manifest["format"] != _FORMAT:
            raise ValueError(manifest["format"])
        contenders = [
            {**entry["contender"], "box": entry["box"], "files": entry["files"]}
            for entry in manifest["entries"]
        ]
        plan: Plan = with_type(Plan, {**manifest["plan"], "contenders": contenders})
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(error) from None
    return plan
