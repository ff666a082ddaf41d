"""Quantised operations, each with right kernels and with made-up ones that have the field's faults."""
