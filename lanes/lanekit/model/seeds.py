"""Seeds for probes, which a kernel cannot foresee."""

import os


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(4), "little")
