"""Kernels that take indices, each with one ordinary example, such as people write."""

from support.indexed_attention import ATTENTION
from support.indexed_choices import CHOICES
from support.indexed_segments import IN_JAX, SEGMENTS

INDEXED = ATTENTION | CHOICES | SEGMENTS | IN_JAX
