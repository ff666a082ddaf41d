"""`versus.Evaluator`: many solutions, each judged and timed in a fresh worker."""
