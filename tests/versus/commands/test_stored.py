"""collate, validate, diff and list, and each format."""

import csv
import io
import json
import os
from pathlib import Path

import jsonschema
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from support.programs import VERSUS, run, versus
from support.rows import ORIGINAL, paired_run, stream, text_of, write

A, B = "matmul_f32_256", "softmax_f32_4096x4096"
HOSTILE = (
    "=1+1 [bold]x[/] \x1b[31m\x1b]0;t\x07 <script>alert(1)</script> | *a* [l](http://e) `c`\n# h"
)


@pytest.fixture
def files():
    torch = stream("torch", {A: 335_544, B: 67_108_864, "scan_f32_9": "failed", "reduce_f32_9": 10})
    tiny = stream(
        "tinygrad",
        {A: 3_355_440, B: "unsupported", "scan_f32_9": "timeout"},
        each={"own": 1, "flags": [{"name": "drift", "remedy": "Wait."}]},
    )
    return [write("torch.jsonl", torch), write("tiny.jsonl", tiny)]


def test_the_table_shows_time_ratio_rate_winner_and_each_gap(files):
    ran = versus("collate")
    lines = [" ".join(line.split()) for line in ran.out.splitlines()]
    assert (ran.status, ran.err) == (0, "Read tiny.jsonl and torch.jsonl\n")
    for expected in (
        "torch 336 µs 100 GFLOP/s 1.000× winner",
        "tinygrad 3.36 ms 10.0 GFLOP/s 10.0× slower",
        "torch 67.1 ms 2.00 GB/s 1.000×",
        "tinygrad unsupported why unsupported", "torch FAILED: wrong result", "why failed",
        "tinygrad timeout", "tinygrad missing", "tinygrad 10.0× wins 0",
    ):  # fmt: skip
        assert expected in lines
    assert "Wait." not in ran.out and "Wait." in versus("collate", "--explain").out


def test_the_table_fits_80_columns_with_long_and_wide_names():
    streams = [
        stream(
            f"{'長い名前' * (n % 3)}{'long-' * n}{n}",
            {A: 1000 * (n + 1), "x" * 90: 5},
            threads=n + 1,
        )
        for n in range(12)
    ]
    ran = versus("collate", write("a.jsonl", *streams), ORIGINAL, "--explain")
    assert max(map(cell_len, ran.out.splitlines())) <= 80


def test_a_bad_line_is_named_and_the_good_rows_are_still_shown(files):
    Path("tiny.jsonl").write_text(Path("tiny.jsonl").read_text()[:-20])
    collated, validated = versus("collate", *files), versus("validate", *files)
    assert collated.status == validated.status == 1
    assert "tiny.jsonl:7: the row is cut short" in collated.err
    assert "3.36 ms" in collated.out


def test_noise_is_one_warning_unless_strict(files):
    noisy = b"hello\nagain\n" + Path(files[0]).read_bytes()
    lenient, strict = (
        versus("collate", "-", files[1], *flags, stdin=noisy) for flags in ([], ["--strict"])
    )
    assert (lenient.status, len(lenient.err.splitlines()), strict.status) == (0, 1, 1)


def test_csv_has_a_line_for_each_workload_metric_and_contender(files):
    ran = versus("collate", *files, "--format", "csv", "--baseline", "tinygrad")
    assert ran.out.startswith(
        "workload,metric,contender,system,host,device,status,median_ns,ratio,ratio_low,ratio_high,"
    )
    assert len(ran.out.splitlines()) == 1 + 4 * 4 * 2
    line = ran.table[A, "torch"]
    assert (float(line["ratio"]), line["ratio_low"], line["median_ns"]) == (
        pytest.approx(0.1),
        "",
        "335544",
    )


def test_json_keeps_unknown_fields(files):
    document = json.loads(versus("collate", *files, "--format", "json").out)
    assert document["results"][1]["rows"][0]["own"] == 1
    assert document["summaries"][1]["winners"][A] == "torch"


def test_text_from_rows_stays_text():
    path = write(
        "a.jsonl",
        stream(HOSTILE, {HOSTILE: 5, A: "error"}, device=HOSTILE),
        stream("b", {HOSTILE: 9}),
    )
    table = versus("collate", path).out
    assert "[bold]x[/]" in table and "\x1b" not in table and "\x07" not in table
    cells = [
        cell
        for line in csv.reader(io.StringIO(versus("collate", path, "--format", "csv").out))
        for cell in line
    ]
    assert not [cell for cell in cells if cell[:1] in tuple("=+-@")]
    page = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(versus("collate", path, "--format", "markdown").out)
    )
    assert not [tag for tag in ("<script", "<a ", "<em", "<code", "<h1") if tag in page]
    assert page.count("<td") == 4 * 7


@pytest.mark.parametrize("alias", ["torch.jsonl", "link", "hard"])
def test_output_never_goes_over_an_input(files, alias):
    os.symlink("torch.jsonl", "link")
    os.link("torch.jsonl", "hard")
    before = Path("torch.jsonl").read_bytes()
    assert versus("collate", ".", "-o", alias).status == 2
    assert Path("torch.jsonl").read_bytes() == before


def test_output_takes_its_format_from_its_name_and_leaves_no_litter(files):
    assert versus("collate", *files, "-o", "r.md").out == ""
    assert sorted(os.listdir()) == ["r.md", "tiny.jsonl", "torch.jsonl"]
    assert "| Workload |" in Path("r.md").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["nope.jsonl"],
        [".", "--metric", "x"],
        [".", "--baseline", "x"],
        [".", "-o", "no/x"],
        [".", "--format", "x"],
    ],
)
def test_wrong_usage_exits_2(files, arguments):
    assert versus("collate", *arguments).status == 2


def test_without_files_the_newest_run_is_taken():
    assert versus("collate").status == 2
    os.utime(write("results/z/a.jsonl", stream("older", {A: 1})), (0, 0))
    write("results/a/a.jsonl", stream("newer", {A: 1}))
    assert "newer" in versus("collate").out


# What each tool's published schema or loader requires.
NUMBERS = {"type": "object", "additionalProperties": {"type": "number"}, "required": ["value"]}
MEASURES = {"type": "object", "additionalProperties": NUMBERS}
ENTRY = {
    "required": ["measures"],
    "properties": {
        "measures": MEASURES,
        "parameters": {"additionalProperties": {"type": "string"}},
    },
}
DASHBOARDS = {
    "bencher": (
        {"type": "object", "additionalProperties": MEASURES},
        lambda d: d[f"{A} [torch]"]["latency"],
    ),
    "bencher-v1": (
        {"type": "object", "additionalProperties": {"type": "array", "items": ENTRY}},
        lambda d: d[A][0]["measures"]["latency"],
    ),
    "github-action": (
        {
            "type": "array",
            "items": {
                "required": ["name", "unit", "value"],
                "properties": {"range": {"type": "string"}},
            },
        },
        lambda d: d[0],
    ),
}


@pytest.mark.parametrize("form", DASHBOARDS)
def test_dashboard_exports_hold_only_verified_times(files, form):
    shape, find = DASHBOARDS[form]
    printed = versus("collate", *files, "--format", form).out
    jsonschema.validate(json.loads(printed), shape)
    assert find(json.loads(printed))["value"] == 335_544
    assert "scan" not in printed


@pytest.mark.parametrize(
    "option",
    ["--fail-if-slower", "--margin", "--budget", "--timeout", "--cooldown", "--stall"],
)
def test_nan_is_refused_where_a_number_is_asked(option):
    ran = versus("run", "torch", option, "nan")
    assert ran.status == 2 and f"'{option}': nan is not a number" in ran.err


def test_diff_lists_changes_and_gives_single_runs_no_interval():
    old = write("old.jsonl", stream("t", {A: 1000, B: 1000}, driver="1"))
    new = write("new.jsonl", stream("t", {A: 1300}, driver="2"))
    ran = versus("diff", old, new, "--fail-if-slower", "3")
    assert ran.status == 1
    for expected in (
        "1.300×",
        "driver changed from 1 to 2",
        f"vanished: {B}",
        "unpaired and too few",
        "Gate failed: 1 dropped",
        "1 could not be decided",
    ):
        assert expected in " ".join(ran.out.split())


@pytest.mark.parametrize(("ns", "status"), [(1050, 0), (1300, 1)])
def test_diff_of_two_runs_allows_for_drift_between_them(ns, status):
    for name, base in (("old", 1000), ("new", ns)):
        write(f"{name}/a.jsonl", paired_run({"t": [[base + n] for n in range(6)]}, run=name))
    assert (
        versus("diff", "old", "new", "--fail-if-slower", "3", "--gate", "lenient").status == status
    )


def test_validate_accepts_the_original_and_refuses_nothing_at_all():
    assert versus("validate", ORIGINAL, "--strict").status == 0
    assert versus("validate", "-", stdin=text_of([]).encode()).status == 1


def test_list_says_who_covers_what():
    lines = [line.split() for line in versus("list").out.splitlines()]
    assert ["ppo_f32_10000", "torch", "tiny"] in lines
    assert [A, "battery", "quick", "torch", "tiny", "asm", "ttnn", "jax"] in lines


def test_the_shell_completes_commands():
    env = {"_VERSUS_COMPLETE": "complete_bash", "COMP_WORDS": "versus col", "COMP_CWORD": "1"}
    assert run(*VERSUS, env=env).out.split() == ["collate"]


@pytest.mark.parametrize(
    ("flags", "warned"),
    [(["r.pdf"], True), (["r.pdf", "--format", "csv"], False), (["r.txt"], False)],
)
def test_a_suffix_that_is_no_format_draws_a_warning(files, flags, warned):
    ran = versus("collate", *files, "-o", *flags)
    assert (ran.status, ".pdf is no format" in ran.err, bool(ran.err)) == (0, warned, warned)
