"""Known secrets are removed from text, and nothing else is. All of them are made up."""

import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from lanekit.model.errors import NotMeasured, Status, one_line
from lanekit.model.scrubbing import REDACTED, Secrets

TOKEN = "tk9_Zq81mmVx02PaLr77"
AWKWARD = "Zq8 'it\"s\\/é&=Lr7"


@pytest.mark.parametrize(
    "quoted",
    [
        str, repr, json.dumps, shlex.quote, quote, quote_plus, ascii,
        lambda text: repr(text.encode()), lambda text: repr([json.dumps({"a": text})]),
    ],
)  # fmt: skip
def test_a_secret_is_found_however_it_is_quoted(quoted):
    cleaned = Secrets([AWKWARD]).from_text(f"before {quoted(AWKWARD)} after")
    assert cleaned.startswith("before ") and cleaned.endswith(" after")
    assert cleaned.count(REDACTED) == 1 and "Zq8" not in cleaned and "Lr7" not in cleaned


def test_a_secret_is_found_when_it_is_cut_or_spans_lines():
    secrets = Secrets([TOKEN, "-----KEY-----\nAAAAB3Nza\n"])
    assert secrets.from_text(f"a {TOKEN[:9]}...{TOKEN[-9:]} b") == f"a {REDACTED}...{REDACTED} b"
    assert secrets.from_text("line 2: AAAAB3Nza") == f"line 2: {REDACTED}"


def test_an_error_loses_its_secret_before_it_is_cut(monkeypatch):
    monkeypatch.setenv("GITHUB_PAT", TOKEN)
    assert "tk9" not in one_line(ValueError("x" * 595 + TOKEN))
    assert NotMeasured(Status.ERROR, f"with {TOKEN}").note == f"with {REDACTED}"


def test_ordinary_text_stays():
    secrets = Secrets(["1", "ok", "1024", "test", "reference-9x8y7z", "https://me:pw@host/x"])
    text = "ok: 1 of the latest tests of the reference, matmul_f32_1024, 0.1024 s, https://host/x"
    assert secrets.from_text(text) == text
    assert secrets.from_text("-p 1024, 'test'") == f"-p {REDACTED}, '{REDACTED}'"


def test_a_rows_identifiers_and_numbers_stay():
    secrets = Secrets(["passed", "1024", "latency_ns", "warm", TOKEN])
    row = {"oracle": "passed", "metric": "latency_ns", "median_ns": 1024, "label": "warm"}
    leaky = {**row, "note": f"passed {TOKEN}", "flags": [{"cause": TOKEN}], "more": [TOKEN]}
    clean = {**row, "note": f"{REDACTED} {REDACTED}", "flags": [{"cause": REDACTED}]}
    clean["more"] = [REDACTED]
    assert secrets.from_fields(leaky) == clean
    assert json.loads(secrets.from_json(json.dumps(leaky, indent=1))) == clean
