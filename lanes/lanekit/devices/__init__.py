"""Device adapters: how one framework uploads, synchronizes, times and traces."""
