"""The timed loops, warm-up, the sampler and its stopping rules."""
