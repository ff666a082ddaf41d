"""A meta row's specs tell the collator about kinds that it has no definition of."""

from dataclasses import asdict, replace

from collate import load
from support.programs import SUMS, lane, versus, write_lane
from support.rows import BUILT_IN, stream, write


def stating(system, name, ns):
    """A made-up stream on a kind of its own, which is bound by compute."""
    spec = replace(
        BUILT_IN.resolve("reduce_f32_1k"),
        name=name,
        kind="own",
        compute_bound=True,
        flops=1000,
        moved_bytes=100,
    )
    stated = {key: x for key, x in asdict(spec).items() if x is not None}  # as a lane writes it
    return stream(system, {name: ns}, workload_specs=[stated])


def test_two_spellings_of_an_unknown_kind_are_one_workload_with_its_own_rate():
    write("rows.jsonl", stating("a", "own_f32_1k", 1000), stating("b", "own_f32_1024", 2000))
    (line,) = load("rows.jsonl").report().lines
    assert (line.workload, line.comparisons[1].ratio) == ("own_f32_1k", 2.0)
    assert "GFLOP/s" in versus("collate", "rows.jsonl").out


def test_a_lane_states_the_spec_of_each_planned_workload():
    ran = lane(write_lane(SUMS), "reduce_f32_1k")
    (spec,) = ran.meta["workload_specs"]
    assert (spec["name"], spec["dims"], spec["flops"]) == (
        "reduce_f32_1k",
        [1024],
        ran.rows[1]["flops"],
    )
    assert [(tensor["role"], tensor["dtype"]) for tensor in spec["tensors"]] == [
        ("input", "f32"),
        ("output", "f32"),
    ]
