"""Hand-written routines: a user's own, and those that asmlane ships."""
