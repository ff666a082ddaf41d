import json

import pytest
from jsonschema import Draft202012Validator

from collate import load
from collate.read.validate import fast_validator, schema
from support.rows import ORIGINAL, measured, stream, write

GOOD = measured("x", "scan_f32_9", 1000)
FAILED = stream("x", {"scan_f32_9": "failed"}, foreign=True)[1]


def undescribed(node, path=""):
    for name, field in node.get("properties", {}).items():
        if "description" not in field:
            yield f"{path}/{name}"
        yield from undescribed(field, f"{path}/{name}")
    if "items" in node:
        yield from undescribed(node["items"], path)


def test_the_schema_is_sound_and_describes_every_field():
    Draft202012Validator.check_schema(schema())
    assert [
        path for node in (schema(), *schema()["$defs"].values()) for path in undescribed(node)
    ] == []


def test_the_original_producers_rows_load_whole():
    results = load(ORIGINAL)
    assert (results.lost_rows, results.warnings, len(results.workloads)) == (0, [], 15)
    rows = [
        row
        for metric in results.metrics
        for (cell,) in results.cells(metric).values()
        for row in cell.rows
    ]
    written = [json.loads(line) for line in ORIGINAL.read_text().splitlines()[1:]]
    assert sorted(map(json.dumps, rows)) == sorted(map(json.dumps, written))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({**GOOD, "median_ns": -1}, "median_ns: -1 is less than the minimum"),
        ({**GOOD, "median_ns": "5"}, "median_ns: '5' is not of type 'integer'"),
        ({**GOOD, "median_ns": 1000.5}, "not of type 'integer'"),
        ({**GOOD, "samples": True}, "samples"),
        ({**GOOD, "p90_ns": 10**30}, "p90_ns"),
        ({**GOOD, "oracle": "skipped"}, "a time needs status 'ok' and a passed oracle"),
        ({**FAILED, "median_ns": 5}, "a time needs status 'ok' and a passed oracle"),
        ({**GOOD, "schema": "accy.versus/v3"}, "reads only accy.versus/v2"),
        ({k: v for k, v in GOOD.items() if k != "flops"}, "'flops' is a required property"),
        ({k: v for k, v in GOOD.items() if k != "schema"}, "'schema' is a required property"),
        ({**GOOD, "stream_id": "s", "flags": "-O3"}, "flags"),
    ],
)
def test_both_validators_reject_a_bad_row_and_the_cause_is_named(row, cause):
    assert not fast_validator().is_valid(row) and not Draft202012Validator(schema()).is_valid(row)
    results = load(write("a.jsonl", [GOOD, row]))
    assert [(p.file, p.line) for p in results.problems] == [("a.jsonl", 2)]
    assert cause in results.problems[0].cause
    assert results.cells()["scan_f32_9"][0].median_ns == 1000


@pytest.mark.parametrize(("flops", "lost"), [(2**63, 0), (10**30, 0), (10**30 + 1, 1)])
def test_flops_beyond_64_bits_are_valid_up_to_the_schemas_maximum(flops, lost):
    assert load(write("a.jsonl", [GOOD, {**GOOD, "flops": flops}])).lost_rows == lost


@pytest.mark.parametrize("padding", range(28))
def test_a_number_of_309_digits_is_refused_wherever_it_starts(padding):
    rows = [{"x": "x" * padding, "y": 10**digits - 1, **GOOD} for digits in (308, 309)]
    assert [problem.line for problem in load(write("a.jsonl", rows)).problems] == [2]


def test_quantiles_out_of_order_lose_the_row():
    assert (
        "p10_ns <= median_ns"
        in load(write("a.jsonl", [{**GOOD, "p10_ns": 1001}])).problems[0].cause
    )


def test_a_foreign_producer_may_use_our_optional_names_its_own_way():
    each = {
        "flags": "-O3",
        "math": 7,
        "seed": "x",
        "launches": [],
        "pair": 1,
        "rel_l2_error": "low",
    }
    rows = stream(
        "accy",
        {"nbody_f32_4k": 500},
        foreign=True,
        each=each,
        threads="all",
        host={},
        pairing=3,
        planned=1,
        ceilings={},
    )
    results = load(write("a.jsonl", rows))
    assert (results.lost_rows, results.records()[0]["math"]) == (0, "f32")
    assert results.cells()["nbody_f32_4k"][0].rows[0]["flags"] == "-O3"
