"""Numbers and lists for people."""

import pytest

from lanekit.model.text import counted, listed, three_figures


@pytest.mark.parametrize(
    ("value", "text"),
    [(4.49e-05, "0.0000449"), (0.5, "0.500"), (99.96, "100"), (2.2e13, "22000000000000")],
)
def test_three_figures_never_have_an_exponent(value, text):
    assert three_figures(value) == text


def test_a_count_agrees_with_its_noun():
    assert [counted(n, "launch", "launches") for n in (1, 2)] == ["1 launch", "2 launches"]


@pytest.mark.parametrize(
    ("names", "text"),
    [("a", "a"), ("ab", "a and b"), ("abc", "a, b and c"), ("abcd", "a, b and 2 more")],
)
def test_a_list_never_hides_just_one_name(names, text):
    assert listed(names, most=2) == text
