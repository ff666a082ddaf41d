"""Kinds that a user defines with `kind`, from a plain reference."""
