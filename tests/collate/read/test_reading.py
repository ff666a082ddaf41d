"""Files as they really arrive."""

import gzip
import json
import subprocess
import tracemalloc
from pathlib import Path

import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from collate import load
from support.programs import need
from support.rows import ORIGINAL, stream, text_of, write

OURS = text_of(
    stream(
        "torch",
        {"scan_f32_9": 900, "reduce_f32_9": "timeout"},
        each={"note": "5 µs {x}", "flags": [{"name": "drift"}]},
    )
)
SAMPLES = {"ours": OURS, "foreign": ORIGINAL.read_text()}
quick = settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def each_line(change):
    return lambda text: "".join(map(change, text.splitlines(keepends=True))).encode()


def jq(*arguments):
    return lambda text: (
        subprocess.run(
            [need("jq"), *arguments], input=text.encode(), capture_output=True, check=True
        ).stdout
    )


def through_pandas(**settings):
    def convert(text):
        Path("clean").write_text(text)
        return pandas.read_json("clean", lines=True).to_json(orient="records", **settings).encode()

    return convert


SILENT = {
    "crlf": each_line(lambda line: line.replace("\n", "\r\n")),
    "cr": each_line(lambda line: line.replace("\n", "\r")),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-be"),
    "blank lines": each_line(lambda line: f"\n \t\n{line}"),
    "no final newline": lambda text: text.rstrip().encode(),
    "no newlines": each_line(str.strip),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "jq": jq("."),
    "jq array": jq("-s", "."),
    "jq compact array": jq("-sc", "."),
    "jq sorted keys": jq("-S", "--tab", "."),
    "pandas": through_pandas(lines=True),
    "pandas array": through_pandas(indent=1),
}
NOISY = {
    "banner": lambda text: (
        f'Welcome {{user}}!\n{{host}} is up\n[sudo] x\n{{\'lr\': 1}}\n{{"level": "info"}}\n{text}Connection closed.\n'.encode()
    ),
    "latin-1 banner": lambda text: b"caf\xe9\n" + text.encode(),
    "colour": each_line(lambda line: f"\x1b[32m{line.strip()}\x1b[0m\n"),
    "jq colour": jq("-C", "."),
    "progress bar": each_line(lambda line: f" 50%|██   | 1/2 [00:01<00:01]\r{line}"),
    "warning in front": lambda text: text.replace("{", "Warning: {", 1).encode(),
    "warning later": lambda text: text.replace("\n{", "\nWarning: {", 1).encode(),
    "text behind": each_line(lambda line: f"{line.strip()} done\n"),
}


def outcome(data):
    Path("a.jsonl").write_bytes(data)
    results = load("a.jsonl")
    return results.records(), results


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("form", [*SILENT, *NOISY])
def test_each_form_gives_the_result_of_the_clean_file(form, sample):
    records, results = outcome({**SILENT, **NOISY}[form](SAMPLES[sample]))
    assert results.problems == []
    assert records == outcome(SAMPLES[sample].encode())[0]
    assert len(results.warnings) == (form in NOISY)


@pytest.mark.parametrize("foreign", [True, False])
@pytest.mark.parametrize("prefixes", [("node-1: ", "node-2: "), (" 0: ", "10: ")])
def test_interleaved_hosts_stay_apart(prefixes, foreign):
    streams = [
        text_of(stream("torch", {"scan_f32_9": ns}, foreign)).splitlines(True) for ns in (100, 200)
    ]
    _, results = outcome(
        "".join(p + line for pair in zip(*streams) for p, line in zip(prefixes, pair)).encode()
    )
    assert [cell.median_ns for cell in results.cells()["scan_f32_9"]] == [100, 200]
    assert all(p.strip(": ") in column.label for p, column in zip(prefixes, results.columns))


def test_rows_find_their_meta_row_in_any_order():
    rows = stream("torch", {"scan_f32_9": 100}, host="a") + stream(
        "torch", {"scan_f32_9": 200}, host="b"
    )
    results = load(write("a.jsonl", sorted(rows, key=lambda row: row.get("metric", "z"))))
    assert {
        c.host: cell.median_ns for c, cell in zip(results.columns, results.cells()["scan_f32_9"])
    } == {"a": 100, "b": 200}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda line: line[:70], "cut short"),
        (lambda line: line[:5], "cut short"),
        (lambda line: line[70:], "only part of a row"),
        (lambda line: line.replace('"median_ns": 900', '"median_ns": NaN'), "NaN"),
        (
            lambda line: line.replace('"samples"', '"median_ns": 1, "samples"'),
            'duplicate key "median_ns"',
        ),
        (lambda line: line.replace('"samples"', '"x": ' + "[" * 10**5 + '"samples"'), "nesting"),
        (
            lambda line: line.replace('"samples"', '"x": "' + "a" * (17 << 20) + '", "samples"'),
            "16 MB",
        ),
        (lambda line: line.replace('"samples"', f'"rms_error": {10**400}, "samples"'), "digits"),
        (lambda line: line.replace(", ", " "), "not valid JSON"),
    ],
)
def test_a_damaged_row_is_lost_and_the_rest_is_kept(damage, cause):
    lines = OURS.splitlines()
    _, results = outcome("\n".join([lines[0], damage(lines[1]), *lines[2:]]).encode())
    assert [(p.line, cause in p.cause) for p in results.problems] == [(2, True)], results.problems
    assert results.cells()["scan_f32_9"][0].median_ns == 900


def test_many_digits_inside_text_are_no_number():
    rows = stream("a", {"scan_f32_9": 900}, each={"note": f'"{10**400}'})
    assert load(write("a.jsonl", rows)).cells()["scan_f32_9"][0].note == f'"{10**400}'


def test_a_row_glued_to_a_cut_one_is_kept():
    _, results = outcome((OURS[:-30] + SAMPLES["foreign"]).encode())
    assert (results.lost_rows, [column.device[:5] for column in results.columns]) == (
        1,
        ["cpu", "Intel"],
    )


def test_cut_gzip_keeps_what_came_before():
    _, results = outcome(gzip.compress(SAMPLES["foreign"].encode())[:-200])
    assert "gzip" in results.problems[-1].cause
    assert len(results.workloads) > 5


@pytest.mark.full
def test_an_endless_line_in_gzip_is_refused_in_bounded_memory(monkeypatch):
    monkeypatch.setattr("collate.read.lines._GIVE_UP_AFTER", 64 << 20)  # to be quick
    tracemalloc.start()
    _, results = outcome(gzip.compress(OURS.encode()) + gzip.compress(bytes(1 << 24)) * 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "16 MB" in results.problems[0].cause
    assert peak < 64 << 20


@pytest.mark.full
def test_a_line_of_200_mb_costs_only_its_own_row():
    meta, rows = OURS.encode().split(b"\n", 1)
    long_line = gzip.compress(b"x" * 10**7) * 20
    Path("long.jsonl").write_bytes(
        gzip.compress(meta + b"\n") + long_line + gzip.compress(b"\n" + rows)
    )
    results = load("long.jsonl")
    assert (results.lost_rows, results.problems[0].line) == (1, 2)
    assert results.cells()["scan_f32_9"][0].median_ns == 900


def test_many_bad_lines_are_counted_not_listed():
    _, results = outcome((OURS + OURS.splitlines(True)[1].replace("900", "-9") * 5000).encode())
    assert (results.lost_rows, len(results.problems)) == (5000, 20)


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_same_file_twice_is_one_run(sample):
    once, _ = outcome(SAMPLES[sample].encode())
    Path("copy.jsonl").write_text(SAMPLES[sample])
    assert load("a.jsonl", "a.jsonl", "copy.jsonl").records() == once


def test_unrelated_and_empty_files_in_a_folder_are_named_and_skipped():
    clean, _ = outcome(OURS.encode())
    Path("chat.jsonl").write_text('{"role": "user", "system": "be kind"}\n{"cut": ')
    Path("empty.jsonl").touch()
    results = load(".")
    assert (results.records(), results.lost_rows) == (clean, 0)
    assert results.warnings == [
        "chat.jsonl holds no accy.versus rows, and was skipped",
        "empty.jsonl is empty, and was skipped",
    ]


def test_rows_without_a_meta_row_are_reported_with_a_warning():
    records, results = outcome(SAMPLES["foreign"].partition("\n")[2].encode())
    assert len(records) == 60
    assert "no meta row" in results.warnings[0]


def test_a_stream_cut_between_rows_is_recognised():
    results = load(
        write("a.jsonl", stream("x", {"scan_f32_9": 5}, planned=["scan_f32_9", "reduce_f32_9"]))
    )
    assert "cut short: 1 of 2" in results.warnings[0]
    assert results.cells()["reduce_f32_9"][0].status == "missing"


@quick
@given(cut=st.integers(OURS.index("\n") + 1, len(OURS)))
def test_a_cut_anywhere_loses_at_most_its_own_row_and_says_so(cut):
    text = OURS[:cut]
    _, results = outcome(text.encode())
    assert results.lost_rows == (
        not text.rstrip().endswith(json.dumps(results.columns[0].meta["stream_id"]) + "}")
    )


@quick
@given(
    edits=st.lists(
        st.tuples(st.integers(0, len(OURS)), st.integers(0, 30), st.binary(max_size=6)), max_size=4
    )
)
def test_no_damage_raises_or_makes_a_time_out_of_order(edits):
    data = OURS.encode()
    for at, removed, added in edits:
        data = data[:at] + added + data[at + removed :]
    Path("a.jsonl").write_bytes(data)
    results = load("a.jsonl")
    assert results.columns or results.lost_rows or results.warnings
    for record in results.records() if results.columns else []:
        assert (
            record["status"] != "ok" or record["p10_ns"] <= record["median_ns"] <= record["p90_ns"]
        )


def test_a_copy_that_went_through_pandas_is_no_second_run():
    once, _ = outcome(OURS.encode())
    Path("copy.jsonl").write_bytes(through_pandas(lines=True)(OURS))
    assert load("a.jsonl", "copy.jsonl").records() == once


@pytest.mark.parametrize(
    ("lines", "warning"), [(range(6), "fewer than its four rows"), ([0, 1, 1], "metric twice")]
)
def test_rules_between_rows_hold_for_any_producer(lines, warning):
    rows = SAMPLES["foreign"].splitlines(True)
    assert warning in outcome("".join(rows[n] for n in lines).encode())[1].warnings[0]


def test_a_file_of_one_cut_row_is_lost_and_not_skipped():
    Path("a.jsonl").write_text('{"schema": "acc')
    assert load("a.jsonl").lost_rows == 1


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ('"é'.encode()[:-1], "cut short"),
        (rb'"C:\x86"}', "invalid escape"),
        (b'"C:\\\xe9t"}', "invalid escape"),
        (b'"\xe9t"}', "not UTF-8"),
    ],
)
def test_a_bad_byte_costs_its_own_row_and_the_cause_is_the_true_one(ending, cause):
    text = text_of(stream("x", {"scan_f32_9": 100})).encode()
    Path("rows.jsonl").write_bytes(text.removesuffix(b"}\n") + b', "note": ' + ending)
    results = load("rows.jsonl")
    assert [cause in problem.cause for problem in results.problems] == [True]
    assert results.cells()["scan_f32_9"][0].median_ns == 100
