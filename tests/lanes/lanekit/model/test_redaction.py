"""Secrets stay out of rows and stored commands."""

import pytest

from lanekit.model.redaction import (
    HIDDEN_VARIABLE,
    REDACTED,
    is_harmless,
    secrets_among,
    secrets_in,
    secrets_of_process,
    with_settings,
    words_without_secrets,
)

RANDOM = "q7Zk2Lw9Xb4Nv8Rt1Yc6Hm3P"  # made up, as all the secrets here are


@pytest.mark.parametrize(
    "setting",
    [
        "HCQ2=1", "PASSES=3", "MAX_TOKENS=4096", "BLOCK_KEY=64", "USE_TOKEN=true", "EPS=1e-5",
        "TILE=128x64", "POOL=64MB", "EMPTY=", "DTYPE=bfloat16", "DEV=CPU:X86", "CC=clang-18",
        "MKL_ENABLE_INSTRUCTIONS=AVX2", "XLA_FLAGS=--xla_cpu_enable_fast_math=true",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", "CUDA_VISIBLE_DEVICES=0,1",
        "PYTHONPATH=old:new", "LIB=/opt/a b/lib:./lib", "KERNEL=./MatmulTiled128x128Fast.cu",
        f"LIB=/builds/{'0a1b2c3d4e' * 4}/lib", "TT_METAL_LOGGER_LEVEL=DEBUG", "KEY_DIM=4096",
    ],
)  # fmt: skip
def test_a_plainly_harmless_value_is_stored(setting):
    assert is_harmless(*setting.split("=", 1))


@pytest.mark.parametrize(
    "setting",
    [
        "GITHUB_PAT=abc", "GITHUB_PAT=123456", "DB_PWD=42", "db_pwd=1234", "DB_PWD=/a/b",
        "PGPASSWORD=./x", "API_KEY=1234", "CARD_PIN=1234", "HF_TOKEN=hf_abc", "ANYTHING=sunshine",
        "ACCOUNT=4000123412341234", "URL=https://me:pw@host/", "HOOK=https://host/a/b",
        f"BLOB=/{RANDOM}", f"TORCH_HUB={RANDOM}", "MKL_LICENSE_KEY=abc", "PW=48213399",
        "API_TOKEN_PROD=123456", "AWS_SK=/k3j9a8s7d6f5g4h3j2k1l0", "TT_LICENSE=zq81hhd72k",
    ],
)  # fmt: skip
def test_any_other_value_is_not(setting):
    assert not is_harmless(*setting.split("=", 1))


@pytest.mark.parametrize("value", ["correcthorse", "XkQzPwRtLmNb"])
def test_a_value_that_is_not_stored_is_removed_from_text_though_it_is_a_word(value):
    secrets = secrets_of_process({"ODD": value, HIDDEN_VARIABLE: "ODD"}, [])
    assert secrets.from_text(f"['login', '{value}'] failed") == f"['login', '{REDACTED}'] failed"


def test_a_shells_secrets_are_told_from_the_rest_of_it():
    ordinary = {
        "PWD": "/home/me", "OLDPWD": "/home", "GIT_AUTHOR_NAME": "Some One", "USER": "runner1",
        "GITHUB_SHA": "0a1b2c3d4e" * 4, "SSH_AUTH_SOCK": "/tmp/agent.1", "MAX_TOKENS": "4096",
        "TOKENIZERS_PARALLELISM": "false", "COMMIT_MESSAGE": "Fix auth: matmul",
        "GITHUB_REF_NAME": "FixMatmulForAvx512Machines",
    }  # fmt: skip
    secret = {"DB_PWD": "1234", "ODD": RANDOM, "INDEX": "https://me:p%40ss1@host"}
    assert set(secrets_in(ordinary | secret)) == {*secret.values(), "p%40ss1", "p@ss1"}


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("--api-token abc --api-key=abc --db-pass abc", "--api-token ? --api-key=? --db-pass ?"),
        ("--key sk-19fA --auth a=b -password -abc", "--key ? --auth ? -password ?"),
        ("-e MY_KEY=abc --env=HF_TOKEN=abc", "-e MY_KEY=? --env=HF_TOKEN=?"),
        ("--from https://me:abc@host --to=ftp://abc@host", "--from ? --to=?"),
        ("--url https://host/x?a=1&token=abc", "--url https://host/x<>a=1&token=?"),
        ("MODE=fast N=3 X=abc a.py --define M=fast", "MODE=? N=3 X=? a.py --define M=fast"),
        ("env X=abc docker run -e Y=abc --env=Z=abc i", "env X=? docker run -e Y=? --env=Z=? i"),
        ("DB_PWD=hunter2 a.py --db me:hunter2", "DB_PWD=? a.py --db me:?"),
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
    assert with_settings({}, {"option": word})["config"] == {"option": REDACTED}


def test_the_secrets_of_a_command_line_end_where_their_values_do():
    words = ["A_TOKEN=abc B_PWD=def ./mine.py", "--password", "g h", "Authorization: Bearer ijk"]
    assert set(secrets_among(words)) == {"abc", "def", "g h", "ijk"}
