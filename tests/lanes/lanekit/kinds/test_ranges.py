"""Lists in braces, and ranges that double."""

import pytest

from lanekit.kinds.ranges import expanded, words_in
from support.programs import lane, versus


@pytest.mark.parametrize(
    ("word", "names"),
    [
        ("m_f32_{256, 512,1k}", "m_f32_256 m_f32_512 m_f32_1k"),
        ("m_f32_256..1024", "m_f32_256 m_f32_512 m_f32_1024"),
        ("m_f32_{256..512}", "m_f32_256 m_f32_512"),
        ("m_f32_512k..2m", "m_f32_512k m_f32_1m m_f32_2m"),
        ("m_{f16,f32}_3x{1..2,5}", "m_f16_3x1 m_f16_3x2 m_f16_3x5 m_f32_3x1 m_f32_3x2 m_f32_3x5"),
        ("m_f32_3..6x9", "m_f32_3x9 m_f32_6x9"),
        ("../level1/x_1..2.py", "../level1/x_1..2.py"),
    ],
)
def test_a_word_stands_for_its_names_in_order(word, names):
    assert expanded(word) == names.split()


def test_commas_part_words_except_within_braces():
    assert words_in("a_{1, 2},b c,") == ["a_{1, 2}", "b", "c"]


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("m_f32_8..4", "doubles"),
        ("m_f32_0..4", "doubles"),
        ("m_f32_64..66", "at 64 or 128"),
        ("m" + "{1,2}" * 99, "over 1000"),
    ],
)
def test_a_bad_range_is_refused(word, cause):
    with pytest.raises(ValueError, match=cause):
        expanded(word)


def test_a_lane_alone_takes_them():
    ran = lane("asmlane", "--list", "scan_f32_{3,8..16}")
    assert ran.out.split() == ["scan_f32_3", "scan_f32_8", "scan_f32_16"]


def test_braces_that_the_shell_took_are_explained():
    ran = versus("run", "asm", "-w", "scan_f32_3", "scan_f32_8")
    assert ran.status == 2 and "in quotes" in ran.err
