"""NumPy arrays on the CPU."""
