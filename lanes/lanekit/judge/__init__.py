"""Judges choose the inputs that a kernel is tested on, and bound the error of its outputs."""
