"""A plain function on given arguments, for `versus.check` and for KernelBench problems."""
