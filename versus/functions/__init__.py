"""versus.check and versus.compare: any function, in the caller's own process."""
