"""Secrets stay out of rows and stored commands."""

import pytest

from lanekit.model.redaction import REDACTED, without_secrets, words_without_secrets


def test_secrets_are_told_from_switches():
    settings = {"HF_TOKEN": "hf_abc", "URL": "https://me:pw@host/", "HCQ2": "1", "PASSES": "3"}
    assert without_secrets(settings) == {**settings, "HF_TOKEN": REDACTED, "URL": REDACTED}


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("--api-token abc --api-key=abc --db-pass abc", "--api-token ? --api-key=? --db-pass ?"),
        ("--key sk-19fA --auth a=b -password -abc", "--key ? --auth ? -password ?"),
        ("-e MY_KEY=abc --env=HF_TOKEN=abc", "-e MY_KEY=? --env=HF_TOKEN=?"),
        ("--from https://me:abc@host --to=ftp://abc@host", "--from ? --to=?"),
        ("--url https://host/x?a=1&token=abc", "--url https://host/x<>a=1&token=?"),
        ("--tokenizer gpt2 --bypass L2 --sort-key col1 --key-order Rows --author a1b2", None),
        ("--sort-key rows --passes fuse,dce --max-tokens 1048576", None),
        ("--no-auth --block 64 --use-token=1 -o PasswordAuthentication=no", None),
    ],
)
def test_secrets_are_taken_out_of_a_command_line(typed, stored):
    expected = (stored or typed).replace("?", REDACTED).replace("<>", "?").split()
    assert words_without_secrets(typed.split()) == words_without_secrets(expected) == expected


@pytest.mark.parametrize(
    "word", ["Authorization: Bearer abc", "X-Api-Key: abc", "A=1 TOKEN=abc run", "run --token abc"]
)
def test_a_secret_within_one_word_is_found(word):
    assert "abc" not in words_without_secrets(["--option", word])[1]
    assert without_secrets({"option": word}) == {"option": REDACTED}
