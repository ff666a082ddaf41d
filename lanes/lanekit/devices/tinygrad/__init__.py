"""tinygrad on any of its back ends."""
