"""The kinds of the catalogue, on the kernels that a lane has registered."""
