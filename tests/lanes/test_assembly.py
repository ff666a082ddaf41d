"""The shipped kernels, and a user's own assembly."""

import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asmlane
from lanekit import Unavailable
from lanekit.authoring.lane import definition_of
from lanekit.devices.asm import shipped
from lanekit.host.toolchain import zig
from lanekit.kinds.catalogue import SUITES
from lanekit.model.errors import BuildError
from support.in_process import NO_REPEATS, verify, verify_lane
from support.programs import ROOT, lacking, lane, need, start, write_lane
from support.sizes import BATTERY

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
EXAMPLES = ROOT / "examples/assembly"
# 1, primes, and one more or less than a vector, a tile and each block size.
EDGES = st.sampled_from(
    [1, 2, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 33, 63, 64, 65, 97, 129, 385, 513]
)


@pytest.mark.parametrize("isa", ["avx512", "avx2"])
@pytest.mark.parametrize(("kind", "dtype"), definition_of(asmlane.lane).setups)
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(sizes=st.tuples(EDGES, EDGES, EDGES), threads=st.sampled_from("123"))
def test_edge_shapes(kind, dtype, isa, sizes, threads):
    count = len(definition_of(asmlane.lane).kinds[kind].dims)
    dims = sizes[:count] if count > 1 else [sizes[0] * sizes[1]]
    name, argv = f"{kind}_{dtype}_{'x'.join(map(str, dims))}", ["--isa", isa, "--threads", threads]
    try:
        fields = verify_lane(asmlane.lane, name, argv=argv, clock=NO_REPEATS)
    except Unavailable as error:
        pytest.skip(str(error))
    assert fields["kernel"] == f"{kind}_{dtype}_{isa}"


@pytest.mark.parametrize("size", ["1x1", "9x1", "1x9", "2x2", "5x256", "5x513"])
def test_warp_of_thin_and_wide_images(size):
    assert verify_lane(asmlane.lane, f"warp2d_f32_{size}")["nan_count"] == 0


def test_layernorm_is_exact_when_a_rows_start_misleads_about_its_mean():
    m, n = 64, 1 << 16
    x = np.random.default_rng(0).standard_normal((m, n), np.float32)
    x[:, :64] += 1e4
    gamma, beta, out = np.ones(n, np.float32), np.zeros(n, np.float32), np.empty_like(x)
    device = definition_of(asmlane.lane).configure(["--threads", "1"]).open_device()
    device.routine("layernorm", "f32", (m, n)).bind([x, gamma, beta, out])()
    centred = x - x.mean(1, np.float64, keepdims=True)
    np.testing.assert_allclose(out, centred / centred.std(1, keepdims=True), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("kind", ["gelu", "gelutanh", "ewchain", "softmax"])
def test_exp_keeps_a_nan_and_lets_a_far_tail_vanish(kind):
    x, out = np.zeros((2, 16), np.float32), np.empty((2, 16), np.float32)
    x[0, 3], x[1, :3] = np.nan, (-1e38, -1e30, -200)
    device = definition_of(asmlane.lane).configure(["--threads", "1"]).open_device()
    device.routine(kind, "f32", x.shape if kind == "softmax" else [x.size]).bind([x, out])()
    assert np.isnan(out[0, 3])
    assert list(out[1, :3]) == [-1 if kind == "ewchain" else 0] * 3


@pytest.mark.full
@pytest.mark.parametrize("isa", ["avx512", "avx2"])
def test_battery_and_odd_sizes_past_the_caches(isa):
    names = [*SUITES["matrices"], "softmax_f32_2999x3001"]
    ran = lane("asmlane", *names, "--isa", isa)
    if f"this CPU cannot run {isa}" in ran.err:
        pytest.skip(f"this CPU cannot run {isa}")
    assert ran.statuses == dict.fromkeys(names, "ok"), ran.err
    odd = [f"{kind}_f32_2999x3001" for kind in ("layernorm", "stencil5")]
    odd += ["scan_f32_9000001", "softmax_f32_3x3000001"]
    odd += ["matmul_bf16_2100x1030x1100", "matmul_f32_5000x1024x70"]
    for name in (*BATTERY, *odd):
        fields = verify_lane(asmlane.lane, name, argv=["--isa", isa], clock=NO_REPEATS)
        assert fields["nan_count"] == 0


@pytest.mark.full
def test_concurrent_first_builds_all_succeed_and_leave_one_library(tmp_path):
    command = [sys.executable, ROOT / "lanes/asmlane.py", "reduce_f32_9", "--budget", "0.01"]
    processes = [start(*command, env={"XDG_CACHE_HOME": str(tmp_path)}) for _ in range(3)]
    assert [process.wait(300) for process in processes] == [0, 0, 0]
    (library,) = (tmp_path / "accy-versus").iterdir()
    assert b"blas" not in library.read_bytes().lower()


@pytest.mark.full
def test_ceilings_go_into_the_meta_row():
    ceilings = lane("asmlane", "reduce_f32_9", "--ceilings").meta["ceilings"]
    assert not ceilings["lower_bound"]
    assert min(ceilings["flops_per_s"], ceilings["bytes_per_s"]) > 0


@pytest.mark.full
def test_other_lanes_give_lower_bounds():
    assert lane("torchlane", "--device", "cpu", "reduce_f32_9", "--ceilings").meta["ceilings"][
        "lower_bound"
    ]


@pytest.mark.parametrize("runtime", ["native", "tinygrad"])
def test_the_x86_example_runs_and_declines_other_shapes(runtime):
    ran = lane(
        EXAMPLES / "gemm_x86_64.py", "matmul_f32_36x19x24", "matmul_f32_5", "--runtime", runtime
    )
    assert list(ran.statuses.values()) == ["ok", "unsupported"], ran.err
    assert ran.timers == {"wall" if runtime == "native" else "device"}


def edited_example(old, new):
    for name in ("gemm_x86_64.py", "gemm_x86_64.s"):
        shutil.copy(EXAMPLES / name, name)
    text = Path("gemm_x86_64.s").read_text()
    Path("gemm_x86_64.s").write_text(text.replace(old, new))
    return text[: text.index(old)].count("\n") + 1


@pytest.mark.full
@pytest.mark.parametrize("runtime", ["native", "tinygrad"])
@pytest.mark.parametrize(
    ("instruction", "status", "cause"),
    [
        ("vnonsense", "error", "gemm_x86_64.s:{line}"),
        ("ud2", "error", "SIGILL"),
        ("movl $0, 0", "error", "SIGSEGV"),
        ("movl $0, (%rdi)", "failed", "wrote outside 'out', up to 4 bytes past its end"),
        ("movl $0, -260(%rdi)", "failed", "4 bytes before its start"),
    ],
)
def test_a_fault_in_the_assembly_is_one_row(runtime, instruction, status, cause):
    line = edited_example("vzeroupper", instruction)
    ran = lane("gemm_x86_64.py", "matmul_f32_8", "--runtime", runtime)
    (row,) = ran.rows[1:]
    assert row["status"] == status
    assert cause.format(line=line) in row["note"]


@pytest.mark.full
def test_editing_an_included_file_builds_again():
    script = write_lane(
        'lane.assembly("reduce", source="k.s", entry="k", target="x86_64")',
        head='lane = Lane("x", "asm")',
    )
    Path("k.s").write_text('.globl k\nk:\n.include "body.inc"\nret\n')
    outcomes = []
    for body in ("mov (%rdi), %eax\nmov %eax, (%rsi)\n", "nop\n"):
        Path("body.inc").write_text(body)
        ran = lane(script, "reduce_f32_1")
        outcomes.append((ran.statuses["reduce_f32_1"], ran.meta["source"]["sha256"]))
    assert [status for status, _ in outcomes] == ["ok", "failed"]
    assert outcomes[0][1] != outcomes[1][1]


def routine_of(name):
    return definition_of(runpy.run_path(str(EXAMPLES / name))["lane"]).assemblies[0]


def test_the_amd_example_assembles_and_describes_the_8192_gemm():
    routine, dims = routine_of("gemm_gfx1100.py"), (8192,) * 3
    assert routine.assemble().read_bytes()[:4] == b"\x7fELF"
    assert (routine.takes(*dims), routine.scalars(*dims), routine.groups(*dims)) == (
        True,
        (8192, 1024),
        [1024],
    )


def test_the_ptx_example_assembles_and_errors_name_the_line():
    need("ptxas")
    routine = routine_of("gemm_ptx.py")
    assert routine.assemble("sm_90").read_bytes()[:4] == b"\x7fELF"
    Path("bad.ptx").write_text(routine.source.read_text().replace("fma.rn", "fmx.rn"))
    with pytest.raises(BuildError, match=r"bad.ptx, line \d+"):
        type(routine)(**{**vars(routine), "source": Path("bad.ptx").resolve()}).assemble()


@pytest.mark.full
def test_the_x86_assembly_builds_for_macos():
    for source in shipped.FOLDER.glob("x86_64_*.S"):
        zig("cc").run("-target", "x86_64-macos", "-c", source, "-o", f"{source.stem}.o")
        assert Path(f"{source.stem}.o").read_bytes()[:4] == b"\xcf\xfa\xed\xfe"  # Mach-O


ARM_LIBC = (
    "/usr/aarch64-linux-gnu"  # for a static program, zig would take a minute to build its own
)
ARM_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "kernels.h"
const char *versus_open(const char *, long, long, long, long);
void versus_matmul_f32(const struct call *), versus_matmul_bf16(const struct call *);
int main(int argc, char **argv) {
    long m = atol(argv[1]), k = atol(argv[2]), n = atol(argv[3]), item = atol(argv[4]);
    char *a = malloc((m * k + k * n) * item), *c = malloc(m * n * item);
    if (!versus_open("neon", 2, 1 << 11, 1 << 14, 1 << 24)) return 1; /* so blocks are small */
    if (!fread(a, item, m * k + k * n, stdin)) return 1;
    (item == 4 ? versus_matmul_f32 : versus_matmul_bf16)(&(struct call){{a, a + m * k * item}, c, {m, k, n}});
    return !fwrite(c, item, m * n, stdout);
}
"""


@pytest.mark.full
def test_the_neon_matmul_is_right_under_qemu_and_builds_for_macos(tmp_path):
    qemu, compiler = need("qemu-aarch64"), zig("cc")
    if not Path(ARM_LIBC).exists():
        lacking("glibc for arm64, such as Debian's libc6-arm64-cross")
    Path("main.c").write_text(ARM_MAIN)
    for target, link in (("macos", ["-shared"]), ("linux-gnu.2.28", ["main.c"])):
        cross = type(compiler)((*compiler.command, "-target", f"aarch64-{target}"), "")
        shipped.build(cross, "arm64", tmp_path / "built", *link)

    def emulated(a, b):
        command = [qemu, "-L", ARM_LIBC, "./built", *map(str, (*a.shape, b.shape[1], a.itemsize))]
        printed = subprocess.run(
            command, input=a.tobytes() + b.tobytes(), capture_output=True, check=True
        ).stdout
        return np.frombuffer(printed, a.dtype).reshape(len(a), -1).copy()

    for size in (
        "1",
        "2x3x5",
        "4x16x16",
        "7x17x17",
        "13x385x33",
        "65x97x129",
        "5x9x12",
        "37x70x700",
    ):
        for dtype in ("f32", "bf16"):
            assert verify(f"matmul_{dtype}_{size}", emulated)["nan_count"] == 0
