"""`versus evaluate`. Lines that do not parse, and solutions that do not, need no warm worker."""

import json
import signal
from pathlib import Path

import pytest

from support.evaluating import DOUBLE, RIGHT, WRONG
from support.programs import VERSUS, start, versus

pytestmark = pytest.mark.xdist_group("evaluator-command")


def line(name, solution="def", problem=DOUBLE):
    return json.dumps({"id": name, "problem": problem, "solution": solution}) + "\n"


def answers(content, *options):
    Path("requests").write_bytes(content)
    return versus("evaluate", "requests", *options)


def test_ids_of_any_type_come_back_after_a_bom_and_with_crlf():
    names = [1, 2.5, "é\ud800", None, True, [1], {"a": 2**70}]
    text = "\n".join(map(line, names)).replace("\n", "\r\n")
    ran = answers(text.encode("utf-8-sig"))
    assert (ran.status, sorted(repr(x["id"]) for x in ran.rows)) == (0, sorted(map(repr, names)))
    assert list(ran.rows[0]) == ["id", "status", "speedup", "low", "high", "flags", "feedback"]
    assert "pass@1 0%" in ran.err


def test_each_bad_line_is_answered_and_the_rest_go_on():
    bad = [b"{", b"[]", b'{"id": 7}', b"\xff", b"[" * 99999, b'{"id": NaN}', b'{"id": 1e999}']
    ran = answers(b"\n".join([*bad, line("last").encode()]))
    assert ran.status == 2
    assert [x["flags"] for x in ran.rows] == [["bad-line"]] * len(bad) + [[]]
    assert (ran.rows[2]["id"], ran.rows[-1]["id"]) == (7, "last")
    assert "7 lines could not be read" in ran.err


def test_utf_16_is_refused_in_so_many_words():
    ran = answers((line(1) + line(2)).encode("utf-16"))
    assert (ran.status, [x["flags"] for x in ran.rows]) == (2, [["bad-line"]] * 2)
    assert "UTF-8" in ran.err


def test_a_bad_problem_is_left_out_and_no_input_is_no_error():
    ran = answers(line(1, problem="missing.py").encode())
    assert (ran.status, ran.rows[0]["flags"]) == (0, ["bad-problem"])
    assert "leaves out 1 sample" in ran.err
    ran = answers(b"")
    assert (ran.status, ran.out, ran.err) == (0, "", "")


@pytest.mark.parametrize("options", [["--math", "f8"], ["--memory", "much"], ["--jobs", "0"]])
def test_a_bad_option_is_a_usage_error(options):
    ran = answers(line(1).encode(), *options)
    assert (ran.status, ran.out) == (2, "")


def test_a_closed_stdout_ends_it_quietly():
    with start(*VERSUS, "evaluate", stdin=-1) as process:
        process.stdout.close()
        process.stdin.write(line(1).encode())
        process.stdin.flush()
        assert (process.wait(60), process.stderr.read()) == (128 + signal.SIGPIPE, b"")


@pytest.mark.full
def test_a_missing_device_is_status_3():
    ran = answers(line(1, RIGHT).encode(), "--device", "cuda:99")
    assert (ran.status, ran.out) == (3, "")


@pytest.mark.full
def test_answers_come_before_stdin_closes():
    with start(*VERSUS, "evaluate", "--threads=1", "--time-limit=0.01", stdin=-1) as process:
        for solution, status in ((WRONG, "failed"), (RIGHT, "ok")):
            process.stdin.write(line(status, solution).encode())
            process.stdin.flush()
            answer = json.loads(process.stdout.readline())
            assert answer["id"] == answer["status"] == status
        out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (0, b"")
    assert b"pass@1 50%" in err
