import os
from pathlib import Path

import pytest

from lanekit.model.errors import UsageError
from support.programs import SUMS, write_lane
from versus.runs.contenders import resolve_all


def resolve(text, toml=None, via=None):
    if toml is not None:
        Path("versus.toml").write_text(toml)
    return resolve_all([text], None, via, [])[0]


def test_a_contender_is_written_like_a_command():
    contender = resolve("HCQ2=1 A='b c' env/bin/python3 tiny@me@box --beam 2")
    assert (contender.script, contender.env, contender.arguments) == (
        "tinylane.py",
        {"HCQ2": "1", "A": "b c"},
        ["--beam", "2"],
    )
    assert (contender.python, contender.box.host) == ("env/bin/python3", "me@box")


@pytest.mark.parametrize("name", ["my lane.py", "a@b/x.py"])
def test_a_path_may_hold_spaces_and_at_signs(name):
    path = write_lane(SUMS, name)
    assert (resolve(name).script, resolve(name).box.is_here) == (str(path), True)


def test_a_named_contender_takes_its_box_and_more_arguments():
    toml = """
        [boxes.gpu]
        host = "10.0.0.1"
        via = "srun -p 'a b'"
        env = {A = 1, B = 1}
        [contenders.main]
        lane = "tiny --beam 1"
        checkout = "~/tinygrad"
        env = {B = 2}
        box = "gpu"
    """
    contender = resolve("main --raw", toml)
    assert (contender.box.host, contender.box.via) == ("10.0.0.1", ("srun", "-p", "a b"))
    assert (contender.label, contender.env, contender.arguments, contender.checkout) == (
        "main",
        {"A": "1", "B": "2"},
        ["--beam", "1", "--raw"],
        "~/tinygrad",
    )


def test_paths_in_the_file_are_relative_to_it():
    Path("sub").mkdir()
    Path("sub/v.toml").write_text('[contenders.a]\nlane = "torch"\npython = "env/bin/python"')
    (contender,) = resolve_all(["a"], Path("sub/v.toml"), None, [])
    assert contender.python == os.path.abspath("sub/env/bin/python")


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (
            '[contenders.a]\nlane = "torch"\npyton = "x"',
            "contenders.a.pyton: no such key; did you mean python?",
        ),
        (
            '[contenders.a]\nlane = "torch"\nargs = "x"',
            "contenders.a.args: Input should be a valid array",
        ),
        ("[contenders.a]\n", "contenders.a: give either"),
        ('[contenders.a]\ncommand = ["x"]', "needs {workload}"),
        ("[contender.a]\n", "did you mean contenders?"),
        ("[boxes.b]\nlocal = 3", "boxes.b.local"),
        ("[boxes.b]\nlocal = 'yes'", "boxes.b.local"),
        ("[boxes.b]\nhost = 2020-01-01", "boxes.b.host"),
        ("[boxes", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_names_the_key(toml, message):
    with pytest.raises(UsageError) as error:
        resolve("torch", toml)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "text", ["torhc", "./gone.py", "A=1", "'open", "torch@", "torch@-oProxyCommand=x"]
)
def test_a_bad_contender_is_a_usage_error(text):
    with pytest.raises(UsageError):
        resolve(text)


def test_an_empty_lane_is_named_as_the_cause_where_it_is_used():
    toml = '[contenders.a]\nlane = ""\n[contenders.torch]\nlane = ""'
    with pytest.raises(UsageError, match=r"contenders\.a\.lane is empty"):
        resolve("a", toml)
    assert resolve("torch").script == "torchlane.py"
