"""One workload's life beside its kernel: prepare, take turns, finish, profile."""
