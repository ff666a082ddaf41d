"""Where Rich is missing: tables without colour, of letters that are all one cell wide."""
