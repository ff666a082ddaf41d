"""The moves that a search makes, most sensitive first."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from lanekit.judge.automatic.allowance import Style
from lanekit.judge.automatic.findings import Findings
from lanekit.judge.automatic.moves import (
    aimed,
    codes,
    discrete,
    floats,
    sizes,
    special,
    spikes,
    zeros,
)
from lanekit.judge.automatic.moves.move import Move
from lanekit.judge.automatic.roles import Role
from lanekit.judge.automatic.sums import LONG, SHORT
from lanekit.model.dtypes import is_float


@dataclass(frozen=True)
class Row:
    """Moves that share a probe. Every argument that they fit takes them."""

    moves: Sequence[Move]
    style: Style
    _: KW_ONLY
    # Unless 0, arguments take turns, each in a probe of its own. If the operands are large, only
    # this many do. Enlarging several at once would make their products too ill-conditioned.
    turns: int = 0
    beside: Move | None = None  # what the other arguments take meanwhile
    after: Move | None = None  # what any argument takes first
    when: Callable[[Findings], object] = lambda _: True
    from_given: bool = False  # it starts from the example's own values, not from random ones
    repeats: bool = False  # again, for as long as that moves the result in new places
    limit: str = ""  # the flag for a kernel that fails only here
    needs_native: bool = False  # the reference must also take it in the arguments' own dtypes
    is_control: bool = False  # a kernel that fails it is excused from it and from the next row


def _is_small(findings: Findings) -> bool:
    return findings.is_small


def _is_large(findings: Findings) -> bool:
    return not findings.is_small


def _is_small_or_one_row(findings: Findings) -> bool:
    """A lone token gets a row of zeros in no other way."""
    first = [findings.operation.timed[index] for index in findings.operation.free[:1]]
    return findings.is_small or any(x.ndim > 1 and x.size == x.shape[-1] for x in first)


def _has_extremes(findings: Findings) -> bool:
    return findings.has_extremes


def _has_few_values(findings: Findings) -> bool:
    """So few that random signs may all be negative."""
    return any(findings.operation.timed[index].size < 16 for index in findings.operation.free[:1])


def _chooses(findings: Findings) -> bool:
    return not all(is_float(tensor.dtype) for tensor in findings.operation.spec.outputs)


def _chooses_by_products(findings: Findings) -> bool:
    return findings.tier == "f32" and _chooses(findings) and bool(findings.other_matrices)


def _may_route(findings: Findings) -> bool:
    """A router needs data, weights and scores. Small operands get the probe in any case."""
    count = sum(role in (Role.FREE, Role.WEIGHT) for role in findings.operation.roles)
    return findings.has_extremes and (findings.is_small or count > 2 or _chooses(findings))


def _has_small_twins(findings: Findings) -> bool:
    shapes = [findings.operation.timed[index].shape for index in findings.operation.free]
    return findings.is_small and bool(shapes) and shapes[0] in shapes[1:]


def _hides_terms(findings: Findings) -> bool:
    """Whether ordinary spikes are too low for the tier, or too many for so long a sum."""
    may_sum = findings.has_long_sums or findings.is_small
    is_coarse = findings.tier not in ("f32", "f64") and may_sum
    return (is_coarse or findings.terms > LONG) and _is_alone(findings)


def _hides_rounding(findings: Findings) -> bool:
    """Whether a long sum would average away the errors of terms that were rounded to TF32."""
    return findings.tier in ("f32", "f64") and findings.terms > SHORT


def _has_steps(findings: Findings) -> bool:
    return findings.has_steps and findings.has_extremes


def _is_alone(findings: Findings) -> bool:
    """Whether no product could magnify a tall spike."""
    first = [findings.operation.timed[index].shape for index in findings.operation.free[:1]]
    return all(matrix.shape in first for matrix in findings.other_matrices)


def _has_indices(findings: Findings) -> bool:
    return Role.INTEGERS in findings.operation.roles


def _has_masks_but_no_softmax(findings: Findings) -> bool:
    """Libraries disagree on a softmax of nothing."""
    masks = zip(findings.operation.timed, findings.operation.roles)
    return any(x.ndim > 1 and role is Role.MASK for x, role in masks) and not findings.focused


def _has_several_floats(findings: Findings) -> bool:
    return sum(role in (Role.FREE, Role.WEIGHT) for role in findings.operation.roles) > 1


_discrete = partial(Row, style=Style.REINDEXED, turns=8)


# Each argument takes the first of these that fits it, and the other rows start from the result.
START = [
    codes.NEW_EXPONENTS,
    floats.NEW_SIGNS,
    floats.SAME_SIGNS,
    floats.OTHER_SHARES,
    floats.SYMMETRIC_SIGNS,
    floats.RESCALED,
    codes.NEW_CODES,
]

# By topic, which is what a result lists as varied.
TABLE = {
    "values": [
        _discrete([discrete.REDRAWN], repeats=True),
        Row([discrete.NEW_MASK], Style.GIVEN, repeats=True),
        Row([floats.FILLED_IN], Style.GIVEN),
        Row([special.FOLLOWING, special.NEW_UPSTREAM], Style.GIVEN, from_given=True),
    ],
    "codes": [
        Row([codes.EVERY_INTEGER], Style.GIVEN),
        Row([codes.EVERY_FLOAT], Style.RANDOM),
        Row([codes.EXTREMES], Style.UNEVEN),
        Row([codes.SMALLEST], Style.RANDOM, turns=4, beside=codes.PLAIN_SCALES),
    ],
    "spikes": [
        Row(
            [spikes.MOSTLY_ZEROS],
            Style.SPARSE,
            turns=1,
            beside=spikes.PLAIN_SPIKES,
            when=lambda found: found.sparsity,
        ),
        Row(
            [spikes.SPIKES],
            Style.SPIKED,
            when=lambda found: found.has_long_sums and found.terms <= LONG,
        ),
        Row([spikes.SPIKES], Style.DOMINATED, when=lambda found: found.terms > LONG),
        Row([spikes.LONE_SPIKES], Style.DOMINATED, when=_hides_terms),
        Row([spikes.TWIN_SPIKES], Style.SPIKED, when=_hides_rounding),
        Row([spikes.OUTLIERS], Style.SPIKED, when=_has_steps),
        Row([spikes.TALL_OUTLIERS], Style.SPIKED, beside=zeros.ZERO_COLUMN, when=_has_steps),
        Row([spikes.TINY_ENDS], Style.RANDOM),
        Row([spikes.NEARLY_CERTAIN], Style.UNEVEN, when=_hides_rounding),
        Row([spikes.LARGE_ENDS], Style.UNEVEN, turns=2, beside=spikes.POSITIVE_LAST_ROWS),
    ],
    "signs": [
        Row([floats.NEGATIVE, special.NEW_OBJECT, special.TRANSPOSED_UPSTREAM], Style.ONE_SIGN),
        Row([floats.POSITIVE], Style.ONE_SIGN, when=_has_few_values),
    ],
    "broadcasting": [Row([special.BROADCAST_UPSTREAM], Style.GIVEN)],
    "least and largest": [
        _discrete([discrete.LEAST_AT_ENDS]),
        _discrete([discrete.ALL_ONES]),
        _discrete([discrete.ALL_LARGEST]),
        _discrete([discrete.ALL_LEAST]),
        _discrete([discrete.ALL_ON]),
        _discrete([discrete.ONE_ON]),
        _discrete([discrete.ONE_OFF], when=_is_small),
        Row([discrete.ROW_OFF], Style.BLANK, when=_has_masks_but_no_softmax),
        Row(
            [discrete.ENDS_ON],
            Style.RANDOM,
            beside=spikes.TINY_PROBABILITIES,
            when=lambda found: found.has_long_sums and _is_alone(found),
        ),
    ],
    "skew": [
        _discrete([discrete.SKEWED]),
        _discrete([discrete.RARE]),
        Row([spikes.BIASED_COLUMNS], Style.UNEVEN, when=_may_route),
    ],
    "block edges": [
        _discrete([discrete.PAST_POWERS]),
        _discrete([discrete.BELOW_POWERS], when=_is_small),
    ],
    "order": [_discrete([discrete.SHUFFLED])],
    "small values": [
        Row([sizes.SMALL], Style.TINY, when=_has_several_floats),
        Row([sizes.NEAR_ZERO], Style.TINY, turns=1),
    ],
    "zeros and ties": [
        Row(
            [zeros.ZERO_ROW, zeros.ZERO_COLUMN, zeros.ZERO_BLOCK, zeros.EQUAL_VALUES],
            Style.TIED,
            when=_has_extremes,
        ),
        Row([zeros.NEARLY_EQUAL_ROWS], Style.RANDOM, when=_chooses_by_products),
        Row([zeros.ALL_ZEROS], Style.TIED, turns=1, when=_is_small_or_one_row),
    ],
    "shifts": [
        Row([special.HIGH_LOGITS], Style.PEAKED, from_given=True, is_control=True),
        Row([special.LOW_LOGITS], Style.PEAKED, from_given=True),
        Row([special.FEW_LOGITS], Style.FOCUSED, from_given=True, when=_hides_rounding),
    ],
    "large values": [
        Row([sizes.LARGE], Style.LARGE, turns=1, beside=floats.POSITIVE),
        Row([sizes.OVERFLOWING_SQUARES], Style.OVERFLOWING, turns=2),
        Row([sizes.OVERFLOWING_SUMS], Style.OVERFLOWING),
        Row([aimed.HUGE], Style.HUGE, turns=4, when=_has_extremes),
        Row(
            [aimed.FURTHER],
            Style.HUGE,
            turns=1,
            when=lambda found: found.has_extremes and found.is_small,
        ),
    ],
    "unread elements": [
        Row(
            [aimed.UNREAD],
            Style.REINDEXED,
            when=lambda found: found.is_small or _has_indices(found),
        ),
        Row([aimed.UNREAD], Style.REINDEXED, after=discrete.ALL_ONES, when=_has_indices),
    ],
    "-inf masks": [Row([special.MASKED_LOGITS], Style.GIVEN, from_given=True, limit="no-masks")],
    "NaN and infinities": [
        Row([special.NAN], Style.NAN, when=_is_small, limit="finite-only"),
        Row([special.INFINITIES], Style.INFINITE, when=_is_small, limit="finite-only"),
        Row([special.NAN_AND_INFINITIES], Style.NAN, when=_is_large, limit="finite-only"),
    ],
    "subnormals": [
        Row([special.SUBNORMAL], Style.SUBNORMAL, limit="no-subnormals"),
        Row([special.ALL_SUBNORMAL], Style.SUBNORMAL, when=_has_small_twins, limit="no-subnormals"),
    ],
    "other layouts": [Row([special.TRANSPOSED], Style.GIVEN, limit="no-strides")],
    "aliasing": [Row([special.ALIASED], Style.TIED, from_given=True, limit="no-aliasing")],
}
