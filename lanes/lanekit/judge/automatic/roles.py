"""The structure in an input's values, which a kernel may rely on and so a move must keep."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from lanekit.model.lazy import Array, np
from lanekit.model.resident import on_host

_PREFIX = 4096  # checking this many leading elements rules out most roles cheaply
_LEAST_SENTINEL = 9000.0  # -1e4 is the mildest stand-in for -inf that is in use
_FEWEST_CODES = 64  # in a vector, or else it may hold lengths
_MOST_EXPONENT = 32


class Role(Enum):
    FREE = auto()  # any sign and size at which the reference is defined
    WEIGHT = auto()  # likewise, but it belongs to a module
    SCALAR = auto()  # a scale or an epsilon, which keeps its sign
    UPSTREAM = auto()  # the gradient of an output
    SHARES = auto()  # each row adds up to 1
    ORDERED = auto()  # sorted or symmetric
    MASK = auto()  # two-valued, and so never rounded
    INTEGERS = auto()
    CODES = auto()  # quantised integers, perhaps packed, which have no structure but a range
    FIXED = auto()


def roles_of(inputs: Sequence[Array], stated: Mapping[int, Role]) -> list[Role]:
    """Roles that are not in `stated` are inferred from the values."""
    roles = [stated.get(index) or role_of(x) for index, x in enumerate(inputs)]
    if Role.FREE in roles:
        return roles
    # With no other free input, a scalar is the data, and a sorted vector is no lookup table.
    return [
        Role.FREE
        if role in (Role.SCALAR, Role.ORDERED) and max(x.shape, default=1) == x.size
        else role
        for role, x in zip(roles, inputs)
    ]


def role_of(x: Array) -> Role:
    if x.dtype.kind == "b":
        return Role.MASK
    if x.dtype.kind != "f":
        is_switches = x.size > 2 and (x.min(), x.max()) == (0, 1)
        if is_switches and not (x.ndim == 1 and is_sorted(x)):
            return Role.MASK
        return Role.CODES if _are_codes(x) else Role.INTEGERS
    if x.size == 1:
        return Role.SCALAR
    if is_mask(x):
        return Role.MASK
    if _are_shares(x):
        return Role.SHARES
    if (x.ndim == 1 and is_sorted(x)) or _is_symmetric(x):
        return Role.ORDERED
    return Role.FREE


def _are_codes(x: Array) -> bool:
    """Indices have at most one negative value, and seldom fill 4 or 8 bits in a single byte."""
    if x.itemsize > 1 or x.size < 2:
        return fills_its_words(x)
    low, high = int(x.min()), int(x.max())
    if low < 0:
        return low < -1 or high == 1
    is_full = high in (14, 15) or high > np.iinfo(x.dtype).max // 2
    is_list = x.ndim < 2 and (x.size < _FEWEST_CODES or is_sorted(x))
    return (is_full or are_exponents(x)) and not is_list


def fills_its_words(x: Array) -> bool:
    """Whether 32-bit integers use their top bits, as eight packed codes do and no index does."""
    if x.dtype.kind not in "iu" or x.itemsize != 4 or x.ndim < 2 or x.size < 8:
        return False
    return bool(np.mean(np.abs(on_host(x.reshape(-1)[:_PREFIX]) * 1.0) >= 2**27) > 0.5)


def are_exponents(x: Array) -> bool:
    """Whether bytes are e8m0 scales of ordinary sizes. An all-zero block's may be 0."""
    is_near_one = x.dtype == np.uint8 and 0 < x.max() < 127 + _MOST_EXPONENT
    return bool(is_near_one and x[x > 0].min() > 127 - _MOST_EXPONENT)


def is_diagonal(x: Array) -> bool:
    if x.ndim < 2 or not x.shape[-1] == x.shape[-2] > 1 or np.count_nonzero(x[..., 0, 1:]):
        return False
    return bool(0 < np.count_nonzero(x) == np.count_nonzero(x.diagonal(0, -2, -1)))


def is_mask(x: Array) -> bool:
    """Whether `x` holds just two values, such as 0 and 1, 0 and -inf, or -1 and 1."""
    if len(np.unique(on_host(x.reshape(-1)[:_PREFIX]))) > 2:
        return False
    low, high = x.min(), x.max()
    return bool(
        low < high and (0 in (low, high) or low == -high) and np.all((x == low) | (x == high))
    )


def _are_shares(x: Array) -> bool:
    if x.shape[-1] < 2 or not x.reshape(-1)[:_PREFIX].min() >= 0:
        return False
    return bool(np.all(np.abs(x.sum(-1, dtype=np.float64) - 1) < 2.0**-7) and x.min() >= 0)


def is_sorted(x: Array) -> bool:
    if len(x) < 4 or x[0] == x[-1]:
        return False
    in_order = np.less_equal if x[0] < x[-1] else np.greater_equal
    return all(np.all(in_order(part[:-1], part[1:])) for part in (x[:_PREFIX], x))


def _is_symmetric(x: Array) -> bool:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] < 2:
        return False
    if not np.allclose(x[..., 0, :], x[..., :, 0], rtol=1e-4, atol=1e-6) or x.min() == x.max():
        return False
    return bool(np.allclose(x, x.swapaxes(-1, -2), rtol=1e-4, atol=1e-6))


def sentinel_in(x: Array) -> float:
    """The magnitude from which values stand for infinity, as -1e9 does in a mask.

    Such values are large, and far above all the others. If there are none, this is infinity.
    """
    if max(x.max(initial=0), -x.min(initial=0)) < _LEAST_SENTINEL:
        return np.inf
    sizes = np.abs(x)
    largest = float(sizes.max(initial=0, where=np.isfinite(sizes)))
    others = float(sizes.max(initial=-1, where=sizes < largest / 2))
    return largest / 2 if largest >= _LEAST_SENTINEL and 0 <= others < largest / 128 else np.inf
