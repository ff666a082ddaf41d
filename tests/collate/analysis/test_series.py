"""Only like shapes lie on one curve."""

import pytest

from collate import load
from collate.analysis.series import series_in
from lanekit.kinds.ranges import expanded
from support.rows import stream, write


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("matmul_f32_{512,128,256} matmul_f32_16x4096x77", {"matmul_f32_NxNxN": [128, 256, 512]}),
        ("matmul_f32_{1..4}x64x64", {"matmul_f32_Nx64x64": [1, 2, 4]}),
        ("softmax_f32_8x16 softmax_f32_16x32", {"softmax_f32_Nx2N": [8, 16]}),
        ("softmax_f32_{3,5}x8..32", {"softmax_f32_3xN": [8, 16, 32], "softmax_f32_5xN": [8, 16, 32]}),
        ("scan_f32_8 scan_f16_16 softmax_f32_3x50 softmax_f32_70x4 theirs_1 theirs_2", {}),
    ],
)  # fmt: skip
def test_a_series_varies_one_number(words, expected):
    names = [name for word in words.split() for name in expanded(word)]
    lines = load(write("a.jsonl", stream("t", dict.fromkeys(names, 5)))).report().lines
    assert {s.title: [size for size, _ in s.points] for s in series_in(lines)} == expected
