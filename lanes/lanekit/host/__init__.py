"""This machine: cores, memory, locks, signals, pipes, compilers. What it lacks is None."""
