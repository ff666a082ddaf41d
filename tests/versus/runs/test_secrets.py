"""No secret is stored or shown, whichever way it came in. All of them are made up."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import versus as api
from collate import load
from support.programs import SUMS, VIA, lane, versus, write_lane, write_producer
from support.rows import stream, text_of, write

W = "reduce_f32_9"
SHORT = ["-w", f"{W},scan_f32_9", "--rounds", 1, "--budget", 0.01, "--out", "out"]
SHELL = {"GITHUB_PAT": "hunter2-of-the-shell"}
LEAKY = f"""{SUMS}
import subprocess
known = [value for value in os.environ.values() if "hunter" in value]

@lane.setup("scan")
def scan(job):
    print("using", *known)
    with job.phase(" ".join(known)):
        subprocess.run(["false", *known], check=True)
"""


def written():
    files = [path for path in Path().rglob("*") if path.is_file() and path.suffix != ".py"]
    return "".join(f"{path} {path.read_text()}" for path in files if path.suffix != ".sh")


def test_a_run_stores_and_shows_none():
    write_lane(LEAKY)
    contenders = [f"DB_PWD=hunter3 ODD=hunter{n} mine.py --event-log events" for n in (4, 5)]
    ran = versus("run", *contenders, *SHORT, "-o", "report.md", env=SHELL)
    assert "hunter" not in ran.out + ran.err + written()
    assert "using <redacted> <redacted> <redacted>" in ran.err
    results = load("out")
    assert [column.name[-2:] for column in results.columns] == ["#1", "#2"]
    assert all(column.label.startswith("mine ODD#") for column in results.columns)
    assert "['false', '<redacted>', " in results.cells()["scan_f32_9"][0].note


def test_nor_a_check_on_a_box_whose_shell_has_its_own():
    write_lane(LEAKY)
    Path("box.sh").write_text('export BOX_TOKEN=hunter6; exec "$@"')
    via = f"{VIA} ODD=hunter7 sh box.sh"
    ran = versus("check", "mine.py", "-w", "scan_f32_9", "--via", via)
    assert "CalledProcessError" in ran.out and "using <redacted> <redacted>" in ran.err
    assert "hunter" not in ran.out + ran.err


def test_nor_a_lane_alone():
    ran = lane(write_lane(LEAKY), "scan_f32_9", "--event-log", "events", env=SHELL)
    assert "using <redacted>" in ran.err and "<redacted>" in Path("events").read_text()
    assert "hunter" not in ran.out + ran.err + written()


def test_nor_a_foreign_producer():
    rows = stream("c", {W: 1234}, foreign=True, each={"note": "$ODD $GITHUB_PAT $DB_PWD"})
    producer = write_producer(text_of(rows))
    ran = versus("run", f"ODD=hunter8 DB_PWD=1234 {producer}", *SHORT[2:], "-w", W, env=SHELL)
    assert "hunter" not in ran.out + ran.err + written()
    (cell,) = load("out").cells()[W]
    assert (cell.median_ns, cell.note) == (1234, "<redacted> <redacted> <redacted>")


def test_nor_rows_that_another_program_stored(monkeypatch):
    monkeypatch.setenv("GITHUB_PAT", "hunter2")
    write("theirs.jsonl", stream("c", {W: 5}, each={"note": "curl hunter2"}))
    assert load("theirs.jsonl").cells()[W][0].note == "curl <redacted>"


def test_nor_a_comparison(monkeypatch):
    monkeypatch.setenv("GITHUB_PAT", "hunter2")
    functions = {"a": np.abs, "b": lambda x: subprocess.run(["false", "hunter2"], check=True)}
    result = api.compare(functions, (np.linspace(-1, 1, 9, dtype="f"),), time_limit=0.01)
    result.save("rows.jsonl")
    assert "'<redacted>'" in result["b"].note and "hunter" not in repr(result) + written()


@pytest.mark.parametrize("typed", ["ODD=hunter2", "DB_PWD=hunter2 'mine.py", "ODD=hunter2 'a"])
def test_nor_a_mistake_in_a_contender(typed):
    with pytest.raises(ValueError, match="=<redacted>") as raised:
        api.run(typed, W)
    assert "hunter" not in str(raised.value)


def test_rounds_that_showed_a_value_share_a_column_with_those_that_hide_it():
    def round_of(slot, number, **meta):
        pairing = {"run": "r", "slot": slot, "round": number, "rounds": 2, "mode": "processes"}
        return stream("t", {W: 5}, pairing=pairing, **meta)

    for slot, mode in enumerate(("fused", "plain")):
        hidden = {"config": {"MODE": "<redacted>"}, "fingerprints": {"MODE": str(slot) * 8}}
        write(
            f"{slot}.jsonl", round_of(slot, 0, config={"MODE": mode}) + round_of(slot, 1, **hidden)
        )
    assert [column.runs for column in load(".").columns] == [2, 2]
