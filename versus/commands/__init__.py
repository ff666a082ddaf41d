"""The commands of `versus`. Each imports what it needs only when it runs."""
