"""Ways to hand a function the same values."""

from enum import Enum, auto


class Holding(Enum):
    NEW = auto()  # in a new object, at a new address
    TRANSPOSED = auto()  # with its axes in another order in memory; a vector gets a stride of 2
    BROADCAST = auto()  # all strides are 0, which needs all its values to be equal
    ALIASED = auto()  # all the inputs that are held so are one array, and have the same values
