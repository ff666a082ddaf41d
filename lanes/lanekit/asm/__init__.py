"""Forwards what copies of the released asmlane import."""
