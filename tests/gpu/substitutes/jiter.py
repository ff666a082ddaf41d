"""Where jiter is missing. The GPU tests read only rows that they have just made."""

import json


def from_json(text, **_):
    return json.loads(text)
