"""The changes that a search can make to an argument, and the table that orders them."""
