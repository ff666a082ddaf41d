"""What a kind of workload is, the registry that holds them, and the built-in ones."""
