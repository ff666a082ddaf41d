"""run.json: a run's plan and contenders, without their secrets."""

import json
from dataclasses import asdict, replace

from lanekit.model.plan import Contender, Plan
from lanekit.model.redaction import without_secrets, words_without_secrets
from lanekit.model.wire import with_type

_FORMAT = "accy.versus.run/1"


def stored_form(contender: Contender) -> Contender:
    return replace(
        contender,
        env={name: str(value) for name, value in without_secrets(contender.env).items()},
        arguments=words_without_secrets(contender.arguments),
        command=contender.command and words_without_secrets(contender.command),
        box=replace(contender.box, via=tuple(words_without_secrets(contender.box.via))),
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
