"""JAX on a CPU, a GPU or a TPU."""
