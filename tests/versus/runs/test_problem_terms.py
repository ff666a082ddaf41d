"""Problems in another dtype, on KernelBench's terms, and beside others on a made-up GPU."""

import json
import shutil

import pytest

from collate import load
from lanekit.model.errors import UsageError
from support.gpus import torch_cuda
from support.problems import write_problem, write_solution
from support.programs import BRIEF, versus
from versus.runs.contenders import resolve_all
from versus.runs.workloads import select_workloads

RELU = {"init": "pass", "forward": "x.relu()"}


def plan(*written, patterns=("p.py",), **keywords):
    write_problem("p.py")
    return select_workloads(patterns, resolve_all(list(written), None, None, []), **keywords)


def test_one_option_sets_the_terms_and_a_contenders_own_stand():
    chosen = plan("torch", f"{write_solution('s.py')} --math tf32", kernelbench=True)
    assert [contender.arguments for contender in chosen.contenders] == [
        ["--math=torch", "--cache=cold"],
        ["--math", "tf32", "--cache=cold"],
    ]
    assert [(problem.name, problem.dtype) for problem in chosen.problems] == [("p", "f32")]
    assert plan("torch", dtype="fp16", fit="1MB").workloads == ["p[fit=1MB,f16]"]


def test_shards_on_other_terms_are_of_another_batch():
    terms = [{}, {"kernelbench": True}, {"kernelbench": True, "dtype": "bf16"}]
    assert len({plan("torch", shard="1/1", **keywords).shard.batch for keywords in terms}) == 3


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"dtype": "f64"}, "f32, f16 or bf16, not 'f64'"),
        ({"dtype": ""}, "f32, f16 or bf16, not ''"),
        ({"dtype": "", "kernelbench": True}, "f32, f16 or bf16, not ''"),
        ({"kernelbench": True, "patterns": ["p.py", "quick"]}, "'quick' is no file"),
    ],
)
def test_a_mistake_is_named(keywords, cause):
    with pytest.raises(UsageError, match=cause):
        plan("torch", **keywords)


@pytest.mark.full
def test_a_problem_in_bf16_is_still_judged_against_float64():
    sizes = "features = 24\nshape = (8, features)"
    forward = "self.norm(self.gemm(x).relu())[rest[0]]"
    write_problem("p.py", forward=forward, sizes=sizes, inputs="torch.rand(shape), torch.arange(4)")
    repacking = """
        gemm = nn.Linear(features, features)
        self.register_buffer("packed", torch.cat([gemm.weight.T, gemm.bias[None]]).detach())
        self.norm = nn.LayerNorm(features)
    """
    steps = "assert x.dtype == self.packed.dtype == torch.bfloat16\n"
    steps += "y = torch.addmm(self.packed[-1], x, self.packed[:-1]).relu()\n"
    write_solution("right.py", repacking, f"{steps}self.norm(y)[rest[0]]")
    write_solution("no_scale.py", repacking, f"{steps}torch.layer_norm(y, (24,))[rest[0]]")
    versus("check", "right.py", "no_scale.py", "-w", "p.py", "--dtype", "bf16", "-o", "r.jsonl")
    right, wrong = (cell.first_row for cell in load("r.jsonl").cells()["p[bf16]"])
    assert (right["status"], right["math"], right["problem"]["dtype"]) == ("right", "bf16", "bf16")
    assert wrong["status"] == "failed"


def run_on_the_gpu(*arguments, **env):
    return versus("run", *arguments, *BRIEF, "--rounds", "1", "--out", "r", env=torch_cuda(**env))


@pytest.mark.full
def test_a_batch_on_a_gpu_has_torchs_tf32_cold_device_times_and_fast_p():
    as_torch_has_it = "assert torch.backends.cudnn.allow_tf32\n"
    as_torch_has_it += "assert torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction\n"
    write_problem("level1/1_a.py", "pass", "x" + ".relu()" * 16)
    write_problem("level1/2_b.py", **RELU)
    write_problem("level1/3_c.py", **RELU)
    aside = "with torch.cuda.Stream():\n    torch.cuda._sleep(600_000)\nx.relu()"
    write_solution("mine/3_c.py", "pass", aside)
    write_solution("mine/1_a.py", "pass", f"{as_torch_has_it}x.relu()")
    ran = run_on_the_gpu("torch", "mine", "-w", "level1", "--kernelbench")
    assert "over 3 problems in f32, mine has fast_0 67%" in " ".join(ran.out.split()), ran.err
    stored = json.loads(versus("collate", "r", "--format", "json").out)
    scores = stored["batch"]["contenders"][1]["fast_p"]["scores"]
    assert (scores[0]["count"], scores[0]["undecided"]) == (2, 0)
    assert [cell.timer for cell in load("r").cells("kernel")["3_c"]] == ["device", "wall"]
    assert load("r").report().lines[0].cells[1].median_ns == 30_500  # one kernel, with L2 empty
    assert "began without --dtype" in versus("run", "r", "--resume", "--dtype", "f16").err


@pytest.mark.full
def test_what_one_worker_merely_caches_is_free_for_the_next():
    write_problem("p.py", **RELU)
    mine = f"{write_solution('s.py', **RELU)} --math bf16"
    ran = run_on_the_gpu("torch", mine, "-w", "p.py", FAKE_MEMORY="1000000", FAKE_CACHED="999999")
    cells = load("r").cells()["p"]
    assert [(cell.status, cell.math) for cell in cells] == [("ok", "f32"), ("ok", "bf16")], ran.err
    assert "alternate" not in ran.err


@pytest.mark.full
def test_workers_that_do_not_fit_together_take_the_gpu_one_by_one():
    write_problem("p.py", **RELU)
    run_on_the_gpu("torch", "-w", "p.py", FAKE_MEMORY="1")
    (cell,) = load("r").cells()["p"]
    assert cell.first_row["at_fault"] == "memory"
    room = str(cell._column.meta["workload_specs"][0]["device_bytes"] * 3 // 2)
    shutil.rmtree("r")
    ran = run_on_the_gpu("torch", write_solution("s.py", **RELU), "-w", "p.py", FAKE_MEMORY=room)
    assert "2 copies of p do not fit" in ran.err and ran.status == 0
